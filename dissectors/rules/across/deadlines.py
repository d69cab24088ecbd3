"""Deadlines, and results that come too late."""

from operator import attrgetter

from dissectors import text
from dissectors.findings import WARNING, Rule
from dissectors.protocol import registries as r
from dissectors.records import Frame
from dissectors.rules.across.state import (
    Deadline,
    Operation,
    Session,
    is_sound,
)

LATE_RESULT = Rule(
    "operation.late-result",
    WARNING,
    "A full result comes after an ABORT, or after it was due to be discarded",
    "Such an operation should end with RESULT_DROP_REASON. The result may have crossed the request, or the server's "
    "clock may differ from the capture's.",
    "Runtime control frames: Control Request and Scheduling Metadata",
)

_DISCARD_STALE = r.SCHEDULING_FLAGS.values["discard_stale"]
_COMPLETE = r.RESULT_CLASS.values["complete"]
_DUE_AT = attrgetter("unix_ms")


def schedule(frame: Frame, operation: Operation) -> None:
    """A DEADLINE or an EXPIRE_AT. Each replaces the last of its type."""
    if frame.findings and not is_sound(frame):
        operation.stale_after = None
    elif earlier := operation.stale_after:
        operation.stale_after = *(each for each in earlier if each.type != frame.type.name), *stale_after(frame)
    else:
        operation.stale_after = stale_after(frame)


def stale_after(frame: Frame) -> tuple[Deadline, ...]:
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
