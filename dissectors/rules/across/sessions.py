"""Sessions: which are open, and the requests that open, resume, move and close them."""

from msgspec import Struct

from dissectors import limits
from dissectors.findings import ERROR, WARNING, Rule
from dissectors.protocol import registries as r
from dissectors.records import Anchor, Frame
from dissectors.rules.across import ending, handshake
from dissectors.rules.across.state import (
    START,
    UNSEEN,
    Credit,
    Dialogue,
    Request,
    Session,
    is_sound,
    link_back,
    report,
)

UNKNOWN = Rule(
    "session.unknown",
    ERROR,
    "session_id names no session that is open on this connection",
    "A session lives from the ack that grants it to the ack that closes it, on one connection. Its id is the one in "
    "the ack, which may not be the one asked for. The reference server hangs up on any other.",
    "Session lifecycle",
)
ID_TAKEN = Rule(
    "session.id-taken",
    ERROR,
    "An ack grants a session whose id is already in use",
    "An id is free again only once its session has been closed on the wire. A server that drops a session silently "
    "and hands its id out anew is refused by the reference client.",
    "SESSION_OPEN_ACK: session_id",
)
RESUME = Rule(
    "session.resume",
    ERROR,
    "The answer to a SESSION_OPEN gets its resume wrong",
    "`resumed` answers only a request with a token. A request with a token is either resumed or told "
    "resume_rejected; else the client cannot know that its state is gone.",
    "Session lifecycle: resume",
)
NOT_REQUESTED = Rule(
    "session.not-requested",
    ERROR,
    "An ack enables a feature that the SESSION_OPEN did not ask for",
    "The server may grant fewer of the session_flags than the client set, but never more.",
    "SESSION_OPEN_ACK: session_flags_ack",
)
CLOSED_TWICE = Rule(
    "session.closed-twice",
    ERROR,
    "A side closes a session that it is already closing",
    "One SESSION_CLOSE is enough, however long the session drains. Another is allowed only after the first was "
    "rejected. The reference runtime refuses it otherwise.",
    "Session lifecycle: close",
)
RESUME_POINT = Rule(
    "migrate.resume-point",
    ERROR,
    "A migration resumes from before the last result",
    "The ack's resume_from_frame_id may not be lower than the request's last_result_frame_id, or the client would "
    "send again what has been answered. The reference client refuses such an ack.",
    "Session lifecycle: migration",
)
STALE_SUBMIT = Rule(
    "migrate.stale-submit",
    WARNING,
    "After a migration, a submit has a frame_id below the one to resume from",
    "Frames below resume_from_frame_id belong to the old path, and may not be sent again. The submit may have "
    "crossed the migration's ack.",
    "Session lifecycle: migration",
)

_OPENED, _RESUMED = (r.SESSION_STATUS.values[name] for name in ("opened", "resumed"))
_CLOSED, _REJECTED = (r.CLOSE_STATUS.values[name] for name in ("closed", "rejected"))
_ABORT = r.IN_FLIGHT_POLICY.values["abort"]
# These may name a session just to say that it is gone, or was refused.
_OUTLIVING = ("ERROR", "CLOSE")
_MIGRATING = ("SESSION_MIGRATE", "SESSION_MIGRATE_ACK")
# A side owes these to its peer even once it has asked to close.
_REPLIES = ("SESSION_CLOSE_ACK", "PONG", "CACHE_ACK", "CACHE_MISS", "CAPABILITY_NEGOTIATION", "ERROR_RECOVERABLE")
# A frame that starts or answers something, and so leaves a hole where it should have gone.
_MISSED = ("FRAME_SUBMIT", "RESULT_PUSH", "RESULT_DROP", "RESULT_DROP_REASON", "OBJECT_DECLARE", "SESSION_CLOSE_ACK")


class _Closed(Struct, frozen=True, gc=False):
    number: int
    side: int  # of the ack
    was_busy: bool


def enter(dialogue: Dialogue, frame: Frame) -> Session | None:
    """For a frame whose session is not in the table. None if it only crossed that session's end."""
    session_id, ledger, name = frame.session_id, dialogue.ledger, frame.type.name
    note_arrival(dialogue, frame)
    too_early = handshake.check_greeted(dialogue, frame)
    if not session_id:
        return ledger.add_session(dialogue, 0, START if dialogue.knows_sessions else UNSEEN, frame)
    closed: _Closed | None = ledger.recall((dialogue.serial, "closed", session_id))
    if name in _OUTLIVING and (closed or dialogue.opens):
        return None
    asked = _asked_for(dialogue, frame)
    # With no ack to go by, only a submit shows that the id has begun a new life.
    if closed and _crosses_close(frame, closed) and not (asked and frame.conn.heard[closed.side]):
        return None
    if asked:
        has_past = closed is not None or bool(getattr(asked.meta, "resume_token_bytes", 0))
        return ledger.add_session(dialogue, session_id, UNSEEN if has_past else asked.anchor.number, frame)
    if too_early or not _can_tell(dialogue, frame, closed):
        return ledger.add_session(dialogue, session_id, UNSEEN, frame)
    _report_unknown(dialogue, frame, closed)
    if name in _MISSED and not closed:
        dialogue.lose(frame.side)
    session = ledger.add_session(dialogue, session_id, UNSEEN, frame)
    session.disowned = True
    return session


def note_arrival(dialogue: Dialogue, frame: Frame) -> None:
    """A connection that begins with a migration has its handshake and its sessions from another."""
    if frame.type.name in _MIGRATING and not (dialogue.hello or dialogue.terms or dialogue.last_open):
        dialogue.needs_hello = dialogue.knows_sessions = False
        dialogue.migrated = not frame.conn.mixed


def _crosses_close(frame: Frame, closed: _Closed) -> bool:
    """Whether the closer had reason to send this, and may have done so before the ack reached it."""
    name = frame.type.name
    return closed.side != frame.side and name != "FRAME_SUBMIT" and (closed.was_busy or name in _REPLIES)


def _asked_for(dialogue: Dialogue, frame: Frame) -> Request | None:
    """The request whose session this frame uses, ahead of an ack that has yet to come or was not captured."""
    requests = [each for each in (*dialogue.opens, dialogue.hello) if each and each.side == frame.side]
    wanted = (frame.session_id,) if frame.conn.heard[1 - frame.side] else (frame.session_id, 0)
    return next((each for value in wanted for each in requests if each.meta.requested_session_id == value), None)


def _can_tell(dialogue: Dialogue, frame: Frame, closed: _Closed | None) -> bool:
    """Whether every ack that could have opened the session has been seen."""
    conn = dialogue.conn
    if not (dialogue.knows_sessions and conn.one_stream and conn.roles[0]) or dialogue.shuffled:
        return False
    server = conn.roles.index("server")
    if not dialogue.unbroken(server, closed.number if closed else START):
        return False
    if frame.side == server:
        # A migration opens a session with no ack of its own.
        return bool(closed or dialogue.terms or dialogue.unbroken(1 - server, START))
    acks_due = dialogue.opens or dialogue.hello
    return dialogue.unbroken(frame.side, closed.number if closed else START) and (
        conn.ordered or not (acks_due or closed)
    )


def _report_unknown(dialogue: Dialogue, frame: Frame, closed: _Closed | None) -> None:
    found = f"session_id is {frame.session_id}"
    if closed:
        message, related = f"{found}, but that session is closed (#{closed.number})", [closed.number]
    else:
        nearest = [each for each, _ in zip(reversed(dialogue.sessions.values()), range(4), strict=False) if each.opened]
        expected = " or ".join(f"{each.id} (#{each.opened})" for each in nearest)
        message = f"{found}, but no such session is open" + (f"; expected {expected}" if expected else "")
        related = [each.opened for each in nearest]
    report(frame, UNKNOWN.finding(message, "header.session_id", related=tuple(related)))


def hello_ack(dialogue: Dialogue, frame: Frame) -> None:
    """Some peers send no SESSION_OPEN: the hello's ack opens their one session."""
    hello = dialogue.hello
    handshake.hello_ack(dialogue, frame)
    if session_id := frame.meta.session_id:
        _grant(dialogue, frame, session_id, hello).by_hello = True


def open_request(dialogue: Dialogue, frame: Frame) -> None:
    handshake.check_greeted(dialogue, frame)
    dialogue.last_open = frame.number
    dialogue.opens += (Request.of(frame),)
    if len(dialogue.opens) > limits.PENDING_OPENS:
        dialogue.opens = dialogue.opens[1:]
        if dialogue.unbroken(1 - frame.side, START):
            message = f"more than {limits.PENDING_OPENS} SESSION_OPENs wait on a connection; the oldest go unchecked"
            dialogue.ledger.give_up(frame, message)
        dialogue.lose(frame.side)


def open_ack(dialogue: Dialogue, frame: Frame) -> None:
    meta, request = frame.meta, next(iter(dialogue.opens), None)
    dialogue.opens = dialogue.opens[1:]
    if request:
        link_back(frame, "request", request.anchor)
    elif not dialogue.orderly:
        dialogue.shuffled = dialogue.conn.heard[1 - frame.side]
    if meta.session_status not in (_OPENED, _RESUMED) or not meta.session_id:
        dialogue.knows_sessions &= is_sound(frame)
        early = request and dialogue.sessions.get(request.meta.requested_session_id)
        if early and early.id and not early.opened:
            early.disowned = True
        return
    _check_id(dialogue, frame)
    # Acks pair with requests only by their order, which any loss would upset.
    if request and request.sound and dialogue.whole(START) and not dialogue.shuffled:
        _compare(request, frame)
    elif request is None and dialogue.orderly and dialogue.whole(START):
        request = Request.of(frame)  # an error was taken to answer its request, but the session is new all the same
    session = _grant(dialogue, frame, meta.session_id, request if meta.session_status == _OPENED else None)
    if meta.granted_operation_credit and is_sound(frame):
        session.credit = Credit(meta.granted_operation_credit, frame.number, "granted_operation_credit")


def _check_id(dialogue: Dialogue, frame: Frame) -> None:
    taken = dialogue.sessions.get(frame.meta.session_id)
    is_open = taken and taken.opened and not (taken.closing or taken.failed or taken.given_up or taken.by_hello)
    if taken and is_open and frame.conn.one_stream and dialogue.unbroken(frame.side, taken.opened):
        message = f"session_id is {taken.id}, but that session is already open (#{taken.opened})"
        report(frame, ID_TAKEN.finding(message, "meta.session_id", related=(taken.opened,)))


def _compare(request: Request, frame: Frame) -> None:
    meta, at, has_token = frame.meta, request.anchor.number, request.meta.resume_token_bytes
    if meta.session_status == _RESUMED and not has_token:
        message = f"session_status is resumed, but the request had no token (#{at}); expected opened"
        report(frame, RESUME.finding(message, "meta.session_status", related=(at,)))
    elif meta.session_status == _OPENED and has_token and not meta.session_error_code:
        message = f"session_status is opened, but the request had a token (#{at}); expected resumed or resume_rejected"
        report(frame, RESUME.finding(message, "meta.session_status", related=(at,)))
    if extra := meta.session_flags_ack & r.SESSION_FLAGS.mask & ~request.meta.session_flags:
        message = (
            f"{r.SESSION_FLAGS_ACK.label(extra)} is set, but the request lacks {r.SESSION_FLAGS.label(extra)} (#{at})"
        )
        report(frame, NOT_REQUESTED.finding(message, "meta.session_flags_ack", related=(at,)))


def _grant(dialogue: Dialogue, frame: Frame, session_id: int, request: Request | None) -> Session:
    """`request` is None where the session has a past that this connection does not show."""
    ledger, session = dialogue.ledger, dialogue.sessions.get(session_id)
    closed: _Closed | None = ledger.take((dialogue.serial, "closed", session_id))
    if session and session.opened and not (session.closing or is_sound(frame)):
        return session
    # Frames that ran ahead of the ack have begun the session already.
    if not (session and request and session.since == request.anchor.number):
        overlaps = session is not None or (closed and request and closed.number > request.anchor.number)
        if session and session.opened and (session.closing or session.given_up):
            ending.end_session(session, frame.time, is_over=False)
        elif session:
            ledger.drop_session(session)
        since = request.anchor.number if request and not overlaps else UNSEEN
        session = ledger.add_session(dialogue, session_id, since, frame)
    session.opened, session.follows_drain = frame.number, bool(closed and closed.was_busy)
    return session


def close_request(session: Session, frame: Frame) -> None:
    dialogue, first = session.dialogue, session.closing
    if first and first.side == frame.side and first.sound and dialogue.orderly and dialogue.whole(first.anchor.number):
        at = first.anchor.number
        message = f"session {session.id} is already closing (#{at})"
        session.report(frame, CLOSED_TWICE.finding(message, "header.session_id", related=(at,)))
    session.closing = first or Request.of(frame)
    session.close_acked |= session.closing.side != frame.side  # two closes that cross answer each other
    if frame.meta.in_flight_policy == _ABORT:
        dialogue.ledger.rest_all(session, frame)
    if not (dialogue.conn.heard[1 - frame.side] or dialogue.conn.mixed):
        _note_closed(session, frame, 1 - frame.side, was_busy=True)
        dialogue.ledger.drop_session(session)


def _note_closed(session: Session, frame: Frame, acker: int, *, was_busy: bool) -> None:
    key = session.dialogue.serial, "closed", session.id
    session.dialogue.ledger.note(key, _Closed(frame.number, acker, was_busy), frame)


def close_ack(session: Session, frame: Frame) -> None:
    dialogue, status = session.dialogue, frame.meta.close_status
    if session.closing:
        link_back(frame, "request", session.closing.anchor)
    elif not dialogue.orderly:
        dialogue.shuffled = dialogue.conn.heard[1 - frame.side]
    if status == _REJECTED:
        session.closing, session.close_acked = None, False
    elif status != _CLOSED or not is_sound(frame):
        session.closing, session.close_acked = session.closing or Request.of(frame), True
    else:
        # While it drained, the closer was right to go on talking about its operations, and cannot know when to stop.
        was_idle = dialogue.whole(session.since) and not (session.running or session.close_acked or _drained(session))
        _note_closed(session, frame, frame.side, was_busy=not was_idle)
        session.close_acked = True
        for finding in ending.end_session(session, frame.time, is_over=True):
            frame.report(finding)


def _drained(session: Session) -> bool:
    """Whether an operation ended between the close and its ack."""
    asked = session.closing.anchor.number if session.closing else UNSEEN
    return any(max(operation.ended) > asked for operation in session.by_frame.values())


def migrate(session: Session, frame: Frame) -> None:
    session.dialogue.ledger.note((session.serial, "migrate"), Request.of(frame), frame)


def migrate_ack(session: Session, frame: Frame) -> None:
    request: Request | None = session.dialogue.ledger.take((session.serial, "migrate"))
    first = frame.meta.resume_from_frame_id
    if request:
        link_back(frame, "request", request.anchor)
    if frame.meta.accept_code:
        return
    if request and request.sound and first < request.meta.last_result_frame_id:
        at = request.anchor.number
        message = f"resume_from_frame_id is {first}; expected {request.meta.last_result_frame_id} or more (#{at})"
        if session.dialogue.whole(at):
            session.report(frame, RESUME_POINT.finding(message, "meta.resume_from_frame_id", related=(at,)))
    if is_sound(frame):
        session.resume_from = first, frame.number


def leave_old_path(dialogue: Dialogue, frame: Frame) -> None:
    """For a SESSION_MIGRATE: what is running on the connection that it leaves may be answered on this one."""
    old = dialogue.ledger.newest.get(frame.session_id)
    if old and old.dialogue is not dialogue and frame.session_id not in dialogue.sessions:
        dialogue.ledger.rest_all(old, frame)


def check_resumed_submit(session: Session, frame: Frame) -> None:
    assert session.resume_from
    first, at = session.resume_from
    if frame.frame_id < first and session.dialogue.orderly and session.dialogue.continuous(at):
        message = f"frame_id is {frame.frame_id}; the migration resumes from {first} (#{at})"
        session.report(frame, STALE_SUBMIT.finding(message, "header.frame_id", related=(at,)))


def ask(session: Session, frame: Frame, answer: str) -> None:
    """Notes a request whose answer is of that type, only so that the answer can link to it."""
    session.dialogue.ledger.note((session.serial, answer, 1 - frame.side), Anchor(frame.number, frame.time), frame)


def answer(session: Session, frame: Frame) -> None:
    if request := session.dialogue.ledger.take((session.serial, frame.type.name, frame.side)):
        link_back(frame, "request", request)
