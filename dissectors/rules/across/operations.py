"""An operation's end: who ends or cancels it, and what may still follow."""

from collections.abc import Iterator
from itertools import islice

from dissectors.findings import ERROR, WARNING, Rule, Severity
from dissectors.protocol import registries as r
from dissectors.records import Anchor, Frame
from dissectors.rules.across.state import (
    Operation,
    Session,
    is_sound,
    link_back,
    party,
    with_side,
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
INACTIVE_TRACE = Rule(
    "trace.inactive-operation",
    ERROR,
    "A TRACE_CONTEXT's frame_id names no active operation",
    "It takes the frame_id of the operation's submit, never one of its own, and 0 for the session or once the "
    "operation has ended. Receivers must reject any other.",
    "Runtime control frames: Trace Context Metadata",
)

# What the side that runs an operation sends about it. A stream of these for one unknown id is one fault.
OUTPUT = frozenset({"PROGRESS", "PARTIAL_RESULT", "RESULT_PUSH", "RESULT_DROP", "RESULT_DROP_REASON"})
# These have only their frame_id to name an operation by. In the second set, 0 names the session.
ALWAYS_BY_FRAME = frozenset({"RESULT_PUSH", "RESULT_DROP", "FRAME_CANCEL"})
_BUDGET_EXCEEDED = r.DROP_REASON_CODE.values["budget_exceeded"]
_SESSIONS_SEARCHED = 16  # the newest, for a hint at where a frame belongs


def running_elsewhere(session: Session, frame: Frame) -> Iterator[tuple[Session, Operation]]:
    """The operations that the frame would name, if its session_id were another of this connection."""
    for other in islice(reversed(session.dialogue.sessions.values()), _SESSIONS_SEARCHED):
        operation = other.by_frame.get(frame.frame_id)
        if operation and other is not session and operation in other.running and frame.op in (None, operation.id):
            yield other, operation


def check_long_ended(session: Session, frame: Frame, exact: bool) -> None:
    """For a frame of an operation of which only the ids are left."""
    is_trace = frame.type.name == "TRACE_CONTEXT"
    certain = exact and session.past_all_answered and session.dialogue.unbroken(frame.side, session.opened)
    if certain and frame.sender == "server" and frame.conn.one_stream and (is_trace or frame.type.name in OUTPUT):
        message = f"the server ended the operation with frame_id {frame.frame_id} long before"
        session.report(frame, (INACTIVE_TRACE if is_trace else AFTER_END).finding(message, "header.frame_id"))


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
    for owner, operation in (*candidates, *islice(running_elsewhere(session, frame), 1)):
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
