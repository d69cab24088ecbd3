"""Runtime objects, from their declaration to their release."""

from dissectors import text
from dissectors.findings import WARNING, Rule
from dissectors.protocol import registries as r
from dissectors.records import Frame, Link
from dissectors.rules.across import sequences
from dissectors.rules.across.state import DeclaredObject, Session, is_sound, party, report, with_side

UNDECLARED = Rule(
    "object.undeclared",
    WARNING,
    "A frame names an object that was never declared",
    "References, deltas and releases name an object by the id of its OBJECT_DECLARE. The receiver cannot resolve "
    "any other, unless the peers share objects by some means of their own.",
    "Runtime object frames: Object Descriptor Metadata",
)
AFTER_RELEASE = Rule(
    "object.after-release",
    WARNING,
    "A side uses an object after its own final release",
    "After a release with the final flag the peer may free the object. Release it after its last use, or declare "
    "it again.",
    "Runtime object frames: Object Release Metadata",
)
OUT_OF_BOUNDS = Rule(
    "object.out-of-bounds",
    WARNING,
    "A region reaches past the object's declared size",
    "A region's offset and length are in bytes, and their sum may be the declaration's byte_size at most.",
    "Runtime object frames: Object Reference and Object Delta Metadata",
)
WRONG_SESSION = Rule(
    "object.wrong-session",
    WARNING,
    "An OBJECT_DECLARE's two session ids differ",
    "The metadata's session_id says which session owns the object, and should be the one in the header. Otherwise "
    "the object may be freed with the wrong session.",
    "Runtime object frames: Object Descriptor Metadata",
)

_FINAL = r.RELEASE_FLAGS.values["final"]
_REGION_PRESENT = r.REFERENCE_FLAGS.values["region_present"]


def declare(session: Session, frame: Frame) -> None:
    meta, dialogue = frame.meta, session.dialogue
    if meta.session_id != frame.session_id:
        message = f"session_id is {meta.session_id} in the metadata; expected {frame.session_id}, as in the header"
        report(frame, WRONG_SESSION.finding(message, "meta.session_id"))
    size = meta.byte_size if is_sound(frame) else None
    declared = DeclaredObject(meta.object_id, frame.number, frame.side, meta.object_kind, size)
    dialogue.ledger.declare(session, declared, frame)
    dialogue.declared = dialogue.ledger.add_id(dialogue.declared, meta.object_id, frame)
    session.clear(("object_id", meta.object_id))


def use(session: Session, frame: Frame) -> DeclaredObject | None:
    """The object that the frame names, if the declaration in force is known for sure."""
    object_id, dialogue = frame.meta.object_id, session.dialogue
    declared = session.objects.get(object_id) if session.objects else None
    if declared is None:
        _check_declared(session, frame)
        return None
    size = "" if declared.size is None else f", {text.size(declared.size)}"
    about = f"#{declared.declared}, {r.OBJECT_KIND.label(declared.kind)}{size}"
    frame.links += (Link("declaration", about, declared.declared),)
    # Its owner may have declared the id anew, in a frame that is missing or yet to come.
    in_order = frame.conn.one_stream and (frame.conn.ordered or frame.side == declared.side)
    if not (in_order and dialogue.unbroken(declared.side, declared.declared)):
        return None
    if at := declared.released[frame.side]:
        message = f"{party(frame.conn, frame.side)} has given its final release of object {object_id} (#{at})"
        session.report(frame, AFTER_RELEASE.finding(message, "meta.object_id", related=(at,)))
        return None
    return declared


def _check_declared(session: Session, frame: Frame) -> None:
    object_id, dialogue = frame.meta.object_id, session.dialogue
    if (dialogue.declared and object_id in dialogue.declared) or not dialogue.whole(session.since):
        return
    finding = UNDECLARED.finding(f"object_id is {object_id}, but no OBJECT_DECLARE has that id", "meta.object_id")
    if dialogue.orderly:
        session.report(frame, finding)
    else:
        session.doubt(frame, ("object_id", object_id), finding)
    # One missing declaration is one fault, however often the object is used.
    dialogue.declared = dialogue.ledger.add_id(dialogue.declared, object_id, frame)


def reference(session: Session, frame: Frame) -> None:
    if (declared := use(session, frame)) and frame.meta.flags & _REGION_PRESENT:
        _check_region(session, frame, declared, "offset", "length")


def delta(session: Session, frame: Frame) -> None:
    if declared := use(session, frame):
        _check_region(session, frame, declared, "region_offset", "region_bytes")
        declared.delta = sequences.advance(session, frame, "delta_sequence", frame.meta.delta_sequence, declared.delta)


def release(session: Session, frame: Frame) -> None:
    use(session, frame)
    if declared := (session.objects or {}).get(frame.meta.object_id):
        if frame.meta.flags & _FINAL and is_sound(frame) and not declared.released[frame.side]:
            declared.released = with_side(declared.released, frame.side, frame.number)
        session.dialogue.ledger.release(session, declared)


def _check_region(session: Session, frame: Frame, declared: DeclaredObject, offset: str, length: str) -> None:
    start, size = getattr(frame.meta, offset), getattr(frame.meta, length)
    if declared.size is not None and start + size > declared.size:
        at = declared.declared
        message = f"{offset} {start:,} + {length} {size:,} is {start + size:,}; byte_size is {declared.size:,} (#{at})"
        path = f"meta.{offset if start >= declared.size else length}"
        session.report(frame, OUT_OF_BOUNDS.finding(message, path, related=(at,)))
