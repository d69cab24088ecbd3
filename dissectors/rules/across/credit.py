"""Flow control: how many operations may run at once."""

from dissectors.findings import ERROR, WARNING, Rule
from dissectors.protocol import registries as r
from dissectors.records import Frame
from dissectors.rules.across.state import Credit, Session, is_sound

EPOCH = Rule(
    "flow.epoch",
    ERROR,
    "credit_epoch is lower than the last in its scope",
    "The epoch orders a sender's updates for one connection, session or operation, so the receiver discards this "
    "one as stale.",
    "FLOW_UPDATE: credit_epoch",
)
OVER_CREDIT = Rule(
    "flow.over-credit",
    WARNING,
    "More operations are in flight than the server allows",
    "A client should stay within max_concurrent_frames and the current credit. The native SDK counts neither, and "
    "a submit may cross the update that lowers the credit, but another server may drop the excess.",
    "FLOW_UPDATE, and SERVER_HELLO_ACK: max_concurrent_frames",
)

_CONNECTION, _SESSION = (r.FLOW_SCOPE.values[name] for name in ("connection", "session"))
_CREDIT_VALID = r.FLOW_FLAGS.values["credit_valid"]


def flow_update(session: Session, frame: Frame) -> None:
    dialogue, meta = session.dialogue, frame.meta
    key = session.serial, "epoch", frame.side, meta.scope_kind, meta.operation_id
    last, at = dialogue.ledger.recall(key) or (0, 0)
    if meta.credit_epoch < last and frame.conn.one_stream and dialogue.continuous(at):
        message = f"credit_epoch is {meta.credit_epoch}; expected {last} or more (#{at})"
        session.report(frame, EPOCH.finding(message, "meta.credit_epoch", related=(at,)))
        dialogue.ledger.note(key, (meta.credit_epoch, frame.number), frame)
    if sound := is_sound(frame):
        dialogue.ledger.note(key, (meta.credit_epoch, frame.number), frame)
    if frame.sender == "server" and meta.flow_flags & _CREDIT_VALID:
        if meta.scope_kind == _CONNECTION:
            dialogue.credit = Credit(meta.connection_credit, frame.number, "connection_credit") if sound else None
        elif meta.scope_kind == _SESSION:
            session.credit = Credit(meta.session_credit, frame.number, "session_credit") if sound else None


def widen(session: Session, frame: Frame) -> None:
    """For the server's CREDIT_UPDATE. Its window has no stated unit, so it can excuse but never accuse."""
    for owner in (session, session.dialogue):
        if owner.credit and frame.meta.credit_window > owner.credit.operations:
            owner.credit = Credit(frame.meta.credit_window, frame.number, "credit_window")


def check_submit(session: Session, frame: Frame) -> None:
    dialogue, running = session.dialogue, len(session.running)
    if session.credit and running > session.credit.operations:
        _report(session, frame, running, session.credit)
    elif dialogue.credit and dialogue.running > dialogue.credit.operations:
        _report(session, frame, dialogue.running, dialogue.credit)
    elif (terms := dialogue.terms) and running > terms.concurrent > 0:
        _report(session, frame, running, Credit(terms.concurrent, terms.number, "max_concurrent_frames"))


def _report(session: Session, frame: Frame, running: int, credit: Credit) -> None:
    """Once for each limit, as a client that ignores it does so all along."""
    dialogue = session.dialogue
    if session.overdrawn != credit.number and dialogue.orderly and dialogue.whole(min(session.since, credit.number)):
        session.overdrawn = credit.number
        message = f"this makes {running} in flight; {credit.field} is {credit.operations} (#{credit.number})"
        session.report(frame, OVER_CREDIT.finding(message, "header.frame_id", related=(credit.number,)))
