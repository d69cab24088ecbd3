"""Numbers that should only rise."""

from dissectors.findings import NOTE, WARNING, Rule
from dissectors.records import Frame
from dissectors.rules.across.state import Mark, Session, is_sound

BACKWARDS = Rule(
    "sequence.backwards",
    WARNING,
    "A sequence number is lower than the last",
    "control_sequence rises per sender and session, progress_sequence and result_sequence per operation, and "
    "delta_sequence per object. No SDK checks this on receipt, and the native client's automatic DEADLINE keeps a "
    "counter of its own, but a receiver may discard the frame as stale.",
    "Runtime control and object frames: the sequence fields",
)
REPEATED = Rule(
    "sequence.repeated",
    NOTE,
    "A sequence number equals the last",
    "A receiver may take the frame for a duplicate. The Rust client's shortcuts do this, since they use the "
    "operation's id as control_sequence.",
    "Runtime control and object frames: the sequence fields",
)


def advance(session: Session, frame: Frame, name: str, value: int, last: Mark | None) -> Mark | None:
    """Checks the field against the last of its sequence, and returns what to check the next against."""
    if last and value <= last[0]:
        previous, at, side = last
        if side == frame.side and frame.conn.one_stream and session.dialogue.continuous(at):
            rule, found = (REPEATED, f"{value} again") if value == previous else (BACKWARDS, str(value))
            message = f"{name} is {found}; expected more than {previous} (#{at})"
            session.report(frame, rule.finding(message, f"meta.{name}", related=(at,)))
    if frame.findings and not is_sound(frame):
        return last
    return value, frame.number, frame.side


def control(session: Session, frame: Frame) -> None:
    first, second = session.control
    if frame.side:
        session.control = first, advance(session, frame, "control_sequence", frame.meta.control_sequence, second)
    else:
        session.control = advance(session, frame, "control_sequence", frame.meta.control_sequence, first), second
