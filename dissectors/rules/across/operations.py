"""Operations: the submit that binds an operation_id to a frame_id, the frames that name it, and its end."""

from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from dissectors import text
from dissectors.findings import ERROR, WARNING, Finding, Rule, Severity
from dissectors.protocol import registries as r
from dissectors.records import Anchor, Frame
from dissectors.rules.across.state import (
    Deadline,
    Operation,
    Session,
    is_sound,
    link_back,
    party,
    with_side,
)

UNKNOWN = Rule(
    "operation.unknown",
    ERROR,
    "A frame names an operation that was never submitted",
    "An operation exists from its FRAME_SUBMIT on, in that session only. Results, drops, hints and FRAME_CANCEL name "
    "it by frame_id, the others by operation_id. Only a DEADLINE may come before the submit.",
    "Runtime control frames: operation_id",
)
FRAME_MISMATCH = Rule(
    "operation.frame-mismatch",
    ERROR,
    "The header's frame_id is not the one bound to the operation",
    "A submit binds its operation_id to its frame_id, and every frame about that operation carries both. They are "
    "independent numbers: neither a new frame_id nor 0 will do. A frame about the whole session has 0 in both.",
    "Runtime control frames: operation_id",
)
DUPLICATE = Rule(
    "operation.duplicate",
    ERROR,
    "A submit reuses an operation_id or a frame_id",
    "Both stay taken for as long as the session lives, even once the operation has ended. A retry takes new ids, "
    "and names the old frame in retry_of_frame.",
    "FRAME_SUBMIT: operation_id and frame_id",
)
FRAME_ORDER = Rule(
    "operation.frame-order",
    ERROR,
    "A submit's frame_id is lower than the last one's",
    "Within a session the frame_id of each submit is higher than that of the one before. Gaps are fine. "
    "Two threads that take an id and then write in the other order are a common cause.",
    "Common header: frame_id",
)
AFTER_END = Rule(
    "operation.after-end",
    ERROR,
    "A side goes on with an operation that it has ended",
    "One RESULT_PUSH of any class, one RESULT_DROP or one RESULT_DROP_REASON ends an operation. Progress and partial "
    "results come before it. The reference runtime rejects anything that follows. It is only a warning where the "
    "spec has room for a second end: a drop for budget_exceeded after a profile's terminal event, or a result for "
    "another view_id between peers that send no SESSION_OPEN.",
    "Operation lifecycle: terminal frames",
)
LATE_RESULT = Rule(
    "operation.late-result",
    WARNING,
    "A full result comes after an ABORT, or after it was due to be discarded",
    "Such an operation should end with RESULT_DROP_REASON. The result may have crossed the request, or the server's "
    "clock may differ from the capture's.",
    "Runtime control frames: Control Request and Scheduling Metadata",
)
INACTIVE_TRACE = Rule(
    "trace.inactive-operation",
    ERROR,
    "A TRACE_CONTEXT's frame_id names no active operation",
    "It takes the frame_id of the operation's submit, never one of its own, and 0 for the session or once the "
    "operation has ended. Receivers must reject any other.",
    "Runtime control frames: Trace Context Metadata",
)

# What the side that runs an operation sends about it. A stream of these for one unknown id is one fault.
_OUTPUT = frozenset({"PROGRESS", "PARTIAL_RESULT", "RESULT_PUSH", "RESULT_DROP", "RESULT_DROP_REASON"})
# These have only their frame_id to name an operation by. In the second set, 0 names the session.
ALWAYS_BY_FRAME = frozenset({"RESULT_PUSH", "RESULT_DROP", "FRAME_CANCEL"})
_NAMING_BY_FRAME = ALWAYS_BY_FRAME | {"RESULT_HINT", "TRACE_CONTEXT"}
_DISCARD_STALE = r.SCHEDULING_FLAGS.values["discard_stale"]
_COMPLETE = r.RESULT_CLASS.values["complete"]
_BUDGET_EXCEEDED = r.DROP_REASON_CODE.values["budget_exceeded"]
_DUE_AT = attrgetter("unix_ms")
_SESSIONS_SEARCHED = 16  # the newest, for a hint at where a frame belongs


def submit(session: Session, frame: Frame) -> Operation:
    meta, frame_id, ledger = frame.meta, frame.frame_id, session.dialogue.ledger
    frame.op, frame.submit = meta.operation_id or None, Anchor(frame.number, frame.time)
    operation = Operation(frame.op, frame_id, frame.side, frame.submit, meta.budget_policy)
    if meta.operation_id in session.by_id or frame_id in session.by_frame:
        _meet_namesakes(session, frame, operation)
    elif session.past_ids:
        _check_past(session, frame)
    if 0 < frame_id < session.last_submit[0]:
        _check_order(session, frame)
    if session.reservations:
        _take_reservation(session, frame, operation)
    if session.doubts:
        session.clear(("operation_id", meta.operation_id))
        session.clear(("frame_id", frame_id))
    if meta.retry_of_frame and (tried := session.by_frame.get(meta.retry_of_frame)) and tried.submit:
        link_back(frame, "retry_of", tried.submit)
    session.by_frame[frame_id] = operation
    if frame.op:
        session.by_id[frame.op] = operation
    if operation.doubtful or (frame.findings and not is_sound(frame)):
        _follow_doubtful(session, frame, operation)
    else:
        session.last_submit = frame_id, frame.number
        # Its end can be waited for only if the other direction is being captured.
        is_awaited = frame.conn.heard[1 - frame.side] or session.dialogue.shows_answers(frame.number)
        (ledger.start if is_awaited else ledger.rest)(session, operation, frame)
    return operation


def _follow_doubtful(session: Session, frame: Frame, operation: Operation) -> None:
    """Nothing more is held against it, but a hang must not pass for that. Its answer may also have overtaken it."""
    ledger, is_new = session.dialogue.ledger, not operation.doubtful
    is_new |= any(finding.rule == DUPLICATE.name for finding in frame.findings)
    operation.doubtful, operation.excused = True, is_new and not is_sound(frame)
    is_owed = is_new and not operation.excused and frame.conn.heard[1 - frame.side]
    (ledger.start if is_owed else ledger.rest)(session, operation, frame)


def _meet_namesakes(session: Session, frame: Frame, operation: Operation) -> None:
    """Later frames could mean either operation, so neither is judged any further."""
    namesakes = {
        "meta.operation_id": session.by_id.get(frame.meta.operation_id),
        "header.frame_id": session.by_frame.get(frame.frame_id),
    }
    for path, earlier in namesakes.items():
        if earlier is None:
            continue
        if earlier.submit and not earlier.doubtful and session.dialogue.continuous(at := earlier.submit.number):
            _report_duplicate(session, frame, path, f"as in an earlier submit (#{at})", (at,))
        operation.doubtful = earlier.doubtful = True
        session.dialogue.ledger.rest(session, earlier, frame)


def _check_past(session: Session, frame: Frame) -> None:
    for path, value, past in (
        ("meta.operation_id", frame.meta.operation_id, session.past_ids),
        ("header.frame_id", frame.frame_id, session.past_frames),
    ):
        if past and past.exact and value in past and session.dialogue.continuous(max(session.opened, session.since)):
            _report_duplicate(session, frame, path, "as in a much earlier submit", ())


def _report_duplicate(session: Session, frame: Frame, path: str, where: str, related: tuple[int, ...]) -> None:
    name = path.partition(".")[2]
    value = frame.frame_id if name == "frame_id" else frame.op
    # The peers that send no SESSION_OPEN tell frames apart by view_id too.
    severity: Severity = WARNING if session.by_hello and name == "frame_id" else ERROR
    message = f"{name} is {value}, {where}; expected one that is new to the session"
    session.report(frame, DUPLICATE.finding(message, path, related=related, severity=severity))


def _check_order(session: Session, frame: Frame) -> None:
    last, at = session.last_submit
    if frame.frame_id not in session.by_frame and frame.conn.one_stream and session.dialogue.continuous(at):
        message = f"frame_id is {frame.frame_id}; expected more than {last} (#{at})"
        session.report(frame, FRAME_ORDER.finding(message, "header.frame_id", related=(at,)))
        session.last_submit = frame.frame_id, frame.number


def _take_reservation(session: Session, frame: Frame, operation: Operation) -> None:
    reserved = session.dialogue.ledger.take((session.serial, "reservation", frame.meta.operation_id))
    if reserved is None:
        _check_unreserved(session, frame)
        return
    session.reservations -= 1
    anchor, frame_id, operation.stale_after = reserved
    link_back(frame, "deadline", anchor)
    if frame_id != frame.frame_id and session.dialogue.continuous(anchor.number):
        message = f"frame_id is {frame.frame_id}; the DEADLINE for op {frame.op} reserved {frame_id} (#{anchor.number})"
        session.report(frame, FRAME_MISMATCH.finding(message, "header.frame_id", related=(anchor.number,)))


def _check_unreserved(session: Session, frame: Frame) -> None:
    """For a submit that has no reservation, while another waits."""
    reserved = session.dialogue.ledger.recall((session.serial, "reservation", session.last_reserved))
    if reserved and reserved[1] == frame.frame_id and session.dialogue.continuous(at := reserved[0].number):
        message = f"frame_id is {frame.frame_id}, which a DEADLINE reserved for op {session.last_reserved} (#{at})"
        session.report(frame, FRAME_MISMATCH.finding(message, "header.frame_id", related=(at,)))


def resolve(session: Session, frame: Frame, operation: Operation | None) -> Operation | None:
    """For a frame whose operation_id, `frame.op`, is unknown or does not go with its frame_id."""
    assert frame.op
    if operation:
        _check_binding(session, frame, operation)
        return operation
    bound = session.by_frame.get(frame.frame_id)
    if bound and bound.id is None:
        return bound
    if session.past_ids and frame.op in session.past_ids:
        _check_long_ended(session, frame, session.past_ids.exact)
        return None
    if frame.type.name == "DEADLINE" and frame.sender != "server" and session.id and not bound:
        _reserve(session, frame)
        return None
    name = "old_operation_id" if frame.type.name == "SUPERSEDE" else "operation_id"
    message = f"{name} is {frame.op}, but no submit has that id"
    nearest = bound or next(reversed(session.running), None)
    if astray := _wrong_session(session, frame, UNKNOWN, name):
        finding = astray
    elif nearest and nearest.submit:
        at = nearest.submit.number
        hint = f"frame_id {bound.frame_id} is op {bound.id}" if bound else f"the latest running is {nearest.id}"
        finding = UNKNOWN.finding(f"{message}; {hint} (#{at})", f"meta.{name}", related=(at,))
    else:
        finding = UNKNOWN.finding(message, f"meta.{name}")
    return _meet_stranger(session, frame, ("operation_id", frame.op), finding)


def resolve_frame(session: Session, frame: Frame) -> Operation | None:
    """For a frame that has only a frame_id, which no known operation has."""
    name, frame_id = frame.type.name, frame.frame_id
    if name not in _NAMING_BY_FRAME:
        return None
    if session.past_frames and frame_id in session.past_frames:
        _check_long_ended(session, frame, session.past_frames.exact)
        return None
    is_trace, nearest = name == "TRACE_CONTEXT", next(reversed(session.running), None)
    message, related = f"frame_id is {frame_id}, but no submit has that id", list[int]()
    if nearest and nearest.submit:
        related.append(nearest.submit.number)
        others = " or another running submit's" if len(session.running) > 1 else ""
        message += f"; expected {'0 or ' if is_trace else ''}{nearest.frame_id} (#{related[0]}){others}"
    elif is_trace:
        message += "; expected 0"
    rule = INACTIVE_TRACE if is_trace else UNKNOWN
    # Sessions often count their frames alike, so a match in another says little while this one has work.
    astray = None if nearest else _wrong_session(session, frame, rule, "frame_id")
    finding = astray or rule.finding(message, "header.frame_id", related=tuple(related))
    return _meet_stranger(session, frame, ("frame_id", frame_id), finding)


def resolve_without_id(session: Session, frame: Frame) -> Operation | None:
    """For a frame that has a frame_id, though its operation_id is 0."""
    bound = session.by_frame.get(frame.frame_id)
    if frame.type.name == "FLOW_UPDATE" or not is_sound(frame):
        return bound
    message = f"frame_id is {frame.frame_id}; expected 0, as operation id 0 names the session"
    related = (bound.submit.number,) if bound and bound.submit else ()
    if bound and related:
        message += f". For that frame, name op {bound.id} (#{related[0]})"
    session.report(frame, FRAME_MISMATCH.finding(message, "header.frame_id", related=related))
    return None


def _running_elsewhere(session: Session, frame: Frame) -> Iterator[tuple[Session, Operation]]:
    """The operations that the frame would name, if its session_id were another of this connection."""
    for other in islice(reversed(session.dialogue.sessions.values()), _SESSIONS_SEARCHED):
        operation = other.by_frame.get(frame.frame_id)
        if operation and other is not session and operation in other.running and frame.op in (None, operation.id):
            yield other, operation


def _wrong_session(session: Session, frame: Frame, rule: Rule, name: str) -> Finding | None:
    for other, operation in _running_elsewhere(session, frame):
        assert operation.submit
        at, path = operation.submit.number, f"meta.{name}" if frame.op else f"header.{name}"
        found = f"{name} is {frame.op or frame.frame_id}, but no submit of session {session.id} has that id"
        return rule.finding(f"{found}; one of session {other.id} has (#{at})", path, related=(at,))
    return None


def _check_binding(session: Session, frame: Frame, operation: Operation) -> None:
    # FLOW_UPDATE is older than the binding, and leaves frame_id 0 as control messages did.
    if operation.submit is None or operation.doubtful or (frame.type.name == "FLOW_UPDATE" and not frame.frame_id):
        return
    if session.dialogue.continuous(at := operation.submit.number):
        message = f"frame_id is {frame.frame_id}; expected {operation.frame_id}, which op {operation.id} has (#{at})"
        session.report(frame, FRAME_MISMATCH.finding(message, "header.frame_id", related=(at,)))


def _check_long_ended(session: Session, frame: Frame, exact: bool) -> None:
    """For a frame of an operation of which only the ids are left."""
    is_trace = frame.type.name == "TRACE_CONTEXT"
    certain = exact and session.past_all_answered and session.dialogue.unbroken(frame.side, session.opened)
    if certain and frame.sender == "server" and frame.conn.one_stream and (is_trace or frame.type.name in _OUTPUT):
        message = f"the server ended the operation with frame_id {frame.frame_id} long before"
        session.report(frame, (INACTIVE_TRACE if is_trace else AFTER_END).finding(message, "header.frame_id"))


def _reserve(session: Session, frame: Frame) -> None:
    if is_sound(frame):
        session.reservations += 1
        session.last_reserved = frame.meta.operation_id
        reserved = Anchor(frame.number, frame.time), frame.frame_id, _stale_after(frame)
        session.dialogue.ledger.note((session.serial, "reservation", frame.meta.operation_id), reserved, frame)


def _meet_stranger(session: Session, frame: Frame, key: tuple[str, int], finding: Finding) -> Operation | None:
    """Reports the unknown id if the capture proves it, and follows the operation from here if that is of use."""
    dialogue, conn = session.dialogue, frame.conn
    client = conn.roles.index("client") if conn.roles[0] else 1 - frame.side
    if session.follows_drain and frame.side == client and not session.last_submit[1]:
        return None  # until it submits, the client may still be talking to the session that had this id
    proven = conn.roles[0] is not None and dialogue.unbroken(client, session.since)
    if proven and conn.one_stream and (conn.ordered or frame.side == client):
        session.report(frame, finding)
    elif proven:
        session.doubt(frame, key, finding)
    if not is_sound(frame) and frame.type.name not in _OUTPUT:
        return None
    operation = Operation(frame.op, frame.frame_id, client, None, doubtful=not is_sound(frame))
    session.by_frame.setdefault(frame.frame_id, operation)
    if frame.op:
        session.by_id[frame.op] = operation
    dialogue.ledger.rest(session, operation, frame)
    return operation


def report_after_end(session: Session, frame: Frame, operation: Operation, *, is_terminal: bool = False) -> None:
    at = operation.ended[frame.side]
    # On several streams a result can overtake what was sent before it, but two ends are one too many in any order.
    if operation.doubtful or not (frame.conn.one_stream or is_terminal) or not session.dialogue.continuous(at):
        return
    which = f"op {operation.id}" if operation.id else f"frame {operation.frame_id}"
    message = f"{party(frame.conn, frame.side)} has already ended {which} (#{at})"
    if frame.type.name == "TRACE_CONTEXT":
        message = f"frame_id is {frame.frame_id}, but {message}; expected 0"
        session.report(frame, INACTIVE_TRACE.finding(message, "header.frame_id", related=(at,)))
    else:
        field = "meta.operation_id" if "operation_id" in frame.layout.by_name else "header.frame_id"
        severity: Severity = WARNING if _may_end_twice(session, frame, operation) else ERROR
        session.report(frame, AFTER_END.finding(message, field, related=(at,), severity=severity))


def _may_end_twice(session: Session, frame: Frame, operation: Operation) -> bool:
    """Where the spec allows a second end, though the reference runtime does not."""
    if frame.type.name == "RESULT_DROP_REASON":
        return operation.ended_by_event and frame.meta.drop_reason_code == _BUDGET_EXCEEDED
    # The peers that send no SESSION_OPEN may have submitted this frame_id once for each view_id.
    return session.by_hello and operation.submit is None and frame.type.name in ALWAYS_BY_FRAME


def end(session: Session, frame: Frame, operation: Operation | None) -> None:
    ledger = session.dialogue.ledger
    if frame.findings and not is_sound(frame):
        if operation is None or operation.submit is None:
            _excuse_addressees(session, frame)
        elif not operation.ended[frame.side]:
            operation.doubtful = True
    if operation:
        if operation.cancel:
            link_back(frame, "cancel", operation.cancel)
        if not operation.ended[frame.side]:
            operation.ended = with_side(operation.ended, frame.side, frame.number)
        if frame.side != operation.side:
            operation.progress = operation.partial = operation.budget = operation.chat = operation.stale_after = None
        ledger.rest(session, operation, frame)


def _excuse_addressees(session: Session, frame: Frame) -> None:
    """For a faulty end that names no submit of its session. It was meant for some running operation."""
    candidates = [(session, operation) for operation in session.running]
    for owner, operation in (*candidates, *islice(_running_elsewhere(session, frame), 1)):
        operation.excused = True
        session.dialogue.ledger.rest(owner, operation, frame)


def cancel(session: Session, frame: Frame, operation: Operation | None) -> None:
    """A CANCEL, an ABORT, a FRAME_CANCEL or a SUPERSEDE."""
    is_abort = frame.type.name == "ABORT" and is_sound(frame)
    if operation:
        targets = [operation]
    elif frame.type.name in ("CANCEL", "ABORT") and not frame.op:
        targets = list(session.running)
    else:
        return
    for target in targets:
        target.cancel = target.cancel or Anchor(frame.number, frame.time)
        # The server's ABORT of a whole session may have crossed a submit.
        if is_abort and (operation or frame.side == target.side):
            target.abort = target.abort or frame.number
        session.dialogue.ledger.rest(session, target, frame)


def schedule(frame: Frame, operation: Operation) -> None:
    """A DEADLINE or an EXPIRE_AT. Each replaces the last of its type."""
    if frame.findings and not is_sound(frame):
        operation.stale_after = None
    elif earlier := operation.stale_after:
        operation.stale_after = *(each for each in earlier if each.type != frame.type.name), *_stale_after(frame)
    else:
        operation.stale_after = _stale_after(frame)


def _stale_after(frame: Frame) -> tuple[Deadline, ...]:
    meta = frame.meta
    return (Deadline(frame.number, frame.type.name, meta.deadline_unix_ms),) if meta.flags & _DISCARD_STALE else ()


def check_timely(session: Session, frame: Frame, operation: Operation) -> None:
    """For a RESULT_PUSH."""
    dialogue, due = session.dialogue, min(operation.stale_after or (), key=_DUE_AT, default=None)
    late_by = frame.time - due.unix_ms * 10**6 if due and frame.time is not None else 0
    if not (operation.abort or late_by > 0) or frame.meta.result_class != _COMPLETE or not dialogue.orderly:
        return
    if operation.abort and dialogue.continuous(operation.abort):
        at, cause = operation.abort, "after the ABORT"
    elif due and late_by > 0 and dialogue.unbroken(operation.side, due.number):
        at, cause = (
            due.number,
            f"after {text.date(due.unix_ms * 10**6, 'milliseconds')}, the {due.type} with discard_stale",
        )
    else:
        return
    message = f"a complete result {cause} (#{at}); expected RESULT_DROP_REASON"
    session.report(frame, LATE_RESULT.finding(message, "meta.result_class", related=(at,)))
