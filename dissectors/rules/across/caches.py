"""The cache. It may be filled by other connections, so an entry is known to be absent only once a frame says so."""

from dissectors import limits, text
from dissectors.bodies import regions
from dissectors.findings import WARNING, Rule
from dissectors.protocol import registries as r
from dissectors.protocol.layout import Values
from dissectors.records import Anchor, Frame
from dissectors.rules.across.ledger import MemoKey
from dissectors.rules.across.state import Dialogue, Operation, Session, is_sound, link_back

UNSUPPORTED = Rule(
    "cache.unsupported",
    WARNING,
    "A CACHE_PUT has a kind or a size that the server did not agree to",
    "The hello's ack lists the kinds of object that the server caches, and the size of its cache. The reference "
    "server refuses anything else.",
    "SERVER_HELLO_ACK: cache_object_bitmap and max_cache_bytes",
)
SILENT_MISS = Rule(
    "cache.silent-miss",
    WARNING,
    "A submit that refers to an uncached object gets a result and no cache miss",
    "The object was refused or invalidated, and not put again on this connection. A server must say that it lacks "
    "an object, and not compute without it. Another connection may have filled the cache.",
    "Submit bodies: object references",
)

_REJECTED = r.CACHE_ACK_STATUS.values["rejected"]
MISS_ERRORS = {r.ERROR_CODE.values["cache_miss"], *r.CACHE_ERROR_CODE.names}


def _key(session: Session, kind: str, entry: Values) -> MemoKey:
    return session.serial, kind, entry.cache_namespace, entry.cache_key_hi, entry.cache_key_lo


def put(session: Session, frame: Frame) -> None:
    dialogue, meta = session.dialogue, frame.meta
    dialogue.ledger.note(_key(session, "put", meta), Anchor(frame.number, frame.time), frame)
    terms = dialogue.terms
    if not (terms and terms.side != frame.side and is_sound(frame)):
        return
    kinds, room, at = terms.cache_kinds, terms.cache_bytes, terms.number
    if kinds and not kinds >> meta.object_kind - 1 & 1:
        found = r.CACHE_OBJECT_KIND.label(meta.object_kind)
        message = f"object_kind is {found}; the server caches {r.CACHE_OBJECT_BITS.label(kinds)} (#{at})"
        session.report(frame, UNSUPPORTED.finding(message, "meta.object_kind", related=(at,)))
    elif room and meta.object_bytes > room:
        message = f"object_bytes is {meta.object_bytes:,}; the server's whole cache is {text.size(room)} (#{at})"
        session.report(frame, UNSUPPORTED.finding(message, "meta.object_bytes", related=(at,)))


def put_ack(session: Session, frame: Frame) -> None:
    ledger = session.dialogue.ledger
    if request := ledger.recall(_key(session, "put", frame.meta)):
        link_back(frame, "request", request)
    if frame.meta.status == _REJECTED and is_sound(frame):
        ledger.note(_key(session, "gone", frame.meta), frame.number, frame)


def reference(session: Session, frame: Frame) -> None:
    session.dialogue.ledger.note(_key(session, "reference", frame.meta), Anchor(frame.number, frame.time), frame)


def miss(session: Session, frame: Frame) -> None:
    if request := session.dialogue.ledger.take(_key(session, "reference", frame.meta)):
        link_back(frame, "request", request)
    note_miss(session.dialogue, frame)


def note_miss(dialogue: Dialogue, frame: Frame) -> None:
    dialogue.ledger.note((dialogue.serial, "miss"), frame.number, frame)


def invalidate(session: Session, frame: Frame) -> None:
    if is_sound(frame):
        scope = r.INVALIDATE_SCOPE.names[frame.meta.invalidate_scope]
        key = _scopes(session, frame.meta, frame.meta.cache_key_hi)[scope]
        session.dialogue.ledger.note(key, frame.number, frame)


def _scopes(session: Session, entry: Values, kind: int) -> dict[str, MemoKey]:
    """Where each invalidation that would cover this entry is noted."""
    return {
        "whole_session": (session.serial, "gone"),
        "namespace": (session.serial, "gone", entry.cache_namespace),
        "object_kind": (session.serial, "gone", entry.cache_namespace, kind),
        "object_key": _key(session, "gone", entry),
    }


def note_references(session: Session, frame: Frame, operation: Operation) -> None:
    """For a submit that refers to cached objects."""
    ledger, parts = session.dialogue.ledger, regions.split(frame)
    for entry in parts.references[: limits.CHECKED_REFERENCES] if parts else ():
        fields = entry.fields
        stored: Anchor | None = ledger.recall(_key(session, "put", fields))
        gone = max(ledger.recall(key) or 0 for key in _scopes(session, fields, fields.object_kind).values())
        if stored:
            link_back(frame, "cached", stored)
        if gone > (stored.number if stored else 0):
            operation.uncached = gone


def check_result(session: Session, frame: Frame, operation: Operation) -> None:
    """For the RESULT_PUSH of a submit that referred to an absent object."""
    dialogue, gone = session.dialogue, operation.uncached
    assert operation.submit
    at = operation.submit.number
    if dialogue.orderly and dialogue.whole(gone) and (dialogue.ledger.recall((dialogue.serial, "miss")) or 0) < at:
        message = f"the submit (#{at}) refers to an object that is not cached (#{gone}); expected a cache miss"
        if dialogue.ledger.memos_since < at:
            session.report(frame, SILENT_MISS.finding(message, "header.msg_type", related=(at, gone)))
