"""How two paired frames differ, field by field."""

from dissectors import text
from dissectors.protocol.catalogue import HEADER_SIZE
from dissectors.records import Frame
from nnrpdump.diffing.bodies import body_changes
from nnrpdump.diffing.comparison import ABSENT, Change
from nnrpdump.diffing.recipe import Recipe, Slot
from nnrpdump.diffing.terms import Part, Terms
from nnrpdump.output.story import story


def frame_changes(
    a: Frame, b: Frame, recipes: tuple[Recipe, Recipe], terms: Terms
) -> tuple[list[Change], list[Change]]:
    """The changes in behaviour, and those in settings. Ids and sequence numbers are left to `identity`."""
    if a.type is not b.type:
        return [Change("type", a.type.name + story(a), b.type.name + story(b))], []
    in_body = body_changes(a, b, terms)
    theirs = {slot.path: slot for slot in recipes[1].slots}
    behaviour: list[Change] = []
    settings: list[Change] = []
    for slot in recipes[0].slots:
        if slot.path not in theirs:
            continue  # meta_len differs, which says it
        x, y = slot.read(a), theirs[slot.path].read(b)
        if slot.part is Part.LENGTH:
            differs = recipes[0].overstated(a) != recipes[1].overstated(b)
        elif slot.part is Part.PRESENCE:
            differs = bool(x) != bool(y)
        else:
            follows_body = a.body_len != b.body_len and _is_block(a, slot)
            differs = slot.part in (Part.VALUE, Part.SETTING) and x != y and not follows_body
        if differs:
            note = f"the bodies hold {a.body_len:,} and {b.body_len:,} bytes" if slot.part is Part.LENGTH else ""
            change = Change(slot.path, text.describe(slot.field, x), text.describe(slot.field, y), note)
            (settings if slot.part is Part.SETTING else behaviour).append(change)
    if a.meta_len == b.meta_len and a.meta_rest != b.meta_rest:
        behaviour.append(Change("meta_rest", *(frame.meta_rest[:24].hex(" ") or ABSENT for frame in (a, b))))
    return behaviour + in_body, settings


def _is_block(frame: Frame, slot: Slot) -> bool:
    return slot.offset >= HEADER_SIZE and slot.field.name in (frame.type.blocks or ())
