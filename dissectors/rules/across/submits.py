"""The submit, which binds an operation_id to a frame_id for as long as its session lives."""

from dissectors.findings import ERROR, WARNING, Rule, Severity
from dissectors.records import Anchor, Frame
from dissectors.rules.across.lookup import FRAME_MISMATCH
from dissectors.rules.across.state import (
    Operation,
    Session,
    is_sound,
    link_back,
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
