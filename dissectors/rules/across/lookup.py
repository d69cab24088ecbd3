"""Finds the operation of a frame whose ids do not lead straight to one, and says what is wrong with them."""

from dissectors.findings import ERROR, Finding, Rule
from dissectors.records import Anchor, Frame
from dissectors.rules.across.deadlines import stale_after
from dissectors.rules.across.operations import (
    ALWAYS_BY_FRAME,
    INACTIVE_TRACE,
    OUTPUT,
    check_long_ended,
    running_elsewhere,
)
from dissectors.rules.across.state import (
    Operation,
    Session,
    is_sound,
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

_NAMING_BY_FRAME = ALWAYS_BY_FRAME | {"RESULT_HINT", "TRACE_CONTEXT"}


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
        check_long_ended(session, frame, session.past_ids.exact)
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
        check_long_ended(session, frame, session.past_frames.exact)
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


def _wrong_session(session: Session, frame: Frame, rule: Rule, name: str) -> Finding | None:
    for other, operation in running_elsewhere(session, frame):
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


def _reserve(session: Session, frame: Frame) -> None:
    if is_sound(frame):
        session.reservations += 1
        session.last_reserved = frame.meta.operation_id
        reserved = Anchor(frame.number, frame.time), frame.frame_id, stale_after(frame)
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
    if not is_sound(frame) and frame.type.name not in OUTPUT:
        return None
    operation = Operation(frame.op, frame.frame_id, client, None, doubtful=not is_sound(frame))
    session.by_frame.setdefault(frame.frame_id, operation)
    if frame.op:
        session.by_id[frame.op] = operation
    dialogue.ledger.rest(session, operation, frame)
    return operation
