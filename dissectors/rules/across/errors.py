"""ERROR, ERROR_RECOVERABLE and CLOSE. They break no rule, but each answers something that would else be a hang."""

from msgspec.structs import replace

from dissectors.protocol import registries as r
from dissectors.records import Frame
from dissectors.rules.across import caches, negotiation, sessions
from dissectors.rules.across.state import Dialogue, Operation, Request, Session

_CONNECTION, _SESSION = (r.ERROR_SCOPE.values[name] for name in ("connection", "session"))


def close(dialogue: Dialogue, frame: Frame) -> None:
    _answer_hello(dialogue, frame)
    _say_farewell(dialogue, frame)


def error(dialogue: Dialogue, frame: Frame) -> None:
    meta = frame.meta
    _answer_hello(dialogue, frame)
    named = dialogue.sessions.get(meta.related_session_id or frame.session_id)
    is_fatal = frame.type.name == "ERROR" and meta.is_fatal
    # A client's error answers none of its own requests. It may be how the client gives up on a hang.
    is_answer = frame.sender != "client"
    if is_answer and not (named and named.opened):
        _answer_open(dialogue)
    if is_fatal and meta.error_scope == _CONNECTION:
        dialogue.failed |= is_answer
        _say_farewell(dialogue, frame)
    elif named and is_fatal and meta.error_scope == _SESSION:
        named.failed |= is_answer
        named.given_up |= not is_answer
        if is_answer:
            dialogue.ledger.rest_all(named, frame)
    elif named and (frame_id := meta.related_frame_id or frame.frame_id):
        _answer_operation(named, frame, frame_id)
    if meta.error_code in caches.MISS_ERRORS:
        caches.note_miss(dialogue, frame)
    elif negotiation.is_mismatch(meta.error_code):
        negotiation.note_mismatch(dialogue, frame)


def _say_farewell(dialogue: Dialogue, frame: Frame) -> None:
    """The client's own counts for more, since its work cannot have crossed it."""
    if dialogue.farewell is None or frame.sender == "client":
        dialogue.farewell = Request.of(frame)


def _answer_hello(dialogue: Dialogue, frame: Frame) -> None:
    if frame.session_id and frame.session_id not in dialogue.sessions:
        sessions.enter(dialogue, frame)
    dialogue.refused |= frame.sender != "client"


def _answer_open(dialogue: Dialogue) -> None:
    """It may answer the oldest open or not, so the next ack is no longer sure to be for the next one."""
    dialogue.shuffled |= not (dialogue.opens or dialogue.conn.ordered)
    dialogue.opens = tuple(replace(request, sound=False) for request in dialogue.opens[1:])


def _answer_operation(session: Session, frame: Frame, frame_id: int) -> None:
    # ERROR_RECOVERABLE may give the operation's id in place of its frame's.
    operation = session.by_frame.get(frame_id) or session.by_id.get(frame_id)
    if operation:
        frame.op, frame.submit = operation.id, operation.submit
    if frame.type.name != "ERROR" or frame.sender == "client":
        return  # after a recoverable one, or the client's own, a result or a drop is still owed
    if operation is None and not session.dialogue.orderly:
        operation = session.by_frame[frame_id] = Operation(None, frame_id, 1 - frame.side, None)
    if operation:
        session.dialogue.ledger.rest(session, operation, frame)
