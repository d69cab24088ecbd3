"""ERROR, ERROR_RECOVERABLE and CLOSE. They break no rule, but each answers something that would else be a hang."""

from dissectors.protocol import registries as r
from dissectors.records import Frame
from dissectors.rules.across import caches, negotiation, sessions
from dissectors.rules.across.state import Dialogue, Request, Session

_CONNECTION, _SESSION = (r.ERROR_SCOPE.values[name] for name in ("connection", "session"))


def close(dialogue: Dialogue, frame: Frame) -> None:
    if frame.session_id and frame.session_id not in dialogue.sessions:
        sessions.enter(dialogue, frame)
    _say_farewell(dialogue, frame)


def _say_farewell(dialogue: Dialogue, frame: Frame) -> None:
    if dialogue.farewell is None or frame.sender == "client":
        dialogue.farewell = Request.of(frame)
    _refuse(dialogue, frame)


def _refuse(dialogue: Dialogue, frame: Frame) -> None:
    dialogue.refused |= dialogue.hello is not None and dialogue.hello.side != frame.side


def error(dialogue: Dialogue, frame: Frame) -> None:
    meta = frame.meta
    if frame.session_id and frame.session_id not in dialogue.sessions:
        sessions.enter(dialogue, frame)
    named = dialogue.sessions.get(meta.related_session_id or frame.session_id)
    is_fatal = frame.type.name == "ERROR" and meta.is_fatal
    _refuse(dialogue, frame)
    # It may be the answer to the oldest open or not, so that open is no longer owed one, nor sure of its place.
    if dialogue.opens and dialogue.opens[0].side != frame.side and not (named and named.opened):
        dialogue.opens = tuple(request._replace(sound=False) for request in dialogue.opens)
        dialogue.shuffled = True
    if is_fatal and meta.error_scope == _CONNECTION:
        _say_farewell(dialogue, frame)
        for session in dialogue.sessions.values():
            _fail(session, frame)
    elif named and is_fatal and meta.error_scope == _SESSION:
        _fail(named, frame)
    elif named:
        _answer_operation(named, frame)
    if meta.error_code in caches.MISS_ERRORS:
        caches.note_miss(dialogue, frame)
    elif negotiation.is_mismatch(meta.error_code):
        for session in [named] if named and named.id else dialogue.sessions.values():
            negotiation.note_mismatch(session, frame)


def _answer_operation(session: Session, frame: Frame) -> None:
    frame_id = frame.meta.related_frame_id or frame.frame_id
    # ERROR_RECOVERABLE may give the operation's id in that field.
    if frame_id and (operation := session.by_frame.get(frame_id) or session.by_id.get(frame_id)):
        frame.op, frame.submit = operation.id, operation.submit
        session.dialogue.ledger.rest(session, operation, frame)


def _fail(session: Session, frame: Frame) -> None:
    session.dialogue.ledger.rest_all(session, frame)
    session.closing, session.close_acked = session.closing or Request.of(frame)._replace(sound=False), True
