"""Control extensions: the type-length-value entries that a hello, its ack or a CLOSE can carry."""

from collections.abc import Mapping, Sequence

from dissectors import limits
from dissectors.bodies import content
from dissectors.bodies.body import Body
from dissectors.bodies.layouts import CONTROL_EXTENSION, EXTENSION_VALUES
from dissectors.bodies.outline import Outline
from dissectors.bodies.runs import Entry, Run, body_span, is_exact, leading, pack
from dissectors.bodies.shapes import Implied, Json, entry_of, entry_to_json, items_of, only_one
from dissectors.json_values import EncodeError, fields_from_json
from dissectors.protocol import registries as r
from dissectors.protocol.layout import Layout, Values
from dissectors.protocol.message import MessageType
from dissectors.records import Frame
from dissectors.tree import Node

EXTENSIONS = Run(CONTROL_EXTENSION, "ext_len", padding="each")
_RANGES = ("standard", "experimental", "vendor", "local debugging")  # by the top two bits of ext_type
# Before preview4 these (transport_policy, preferred_transport_id) pairs forced the carrier.
_OLD_POLICIES = {(3, 1): "force_quic", (4, 2): "force_tcp"}


def parse(data: bytes, start: int, end: int) -> list[Entry] | None:
    """The extensions, if they fill the block and their padding is zeros."""
    entries = EXTENSIONS.split(data, start, end)
    return entries if is_exact(entries, data, start, end) else None


def value_of(entry: Entry, data: bytes) -> tuple[Layout, Values] | None:
    """The fields of a standard extension that has the right size."""
    layout = EXTENSION_VALUES.get(entry.fields.ext_type)
    if layout is None or not entry.fields.ext_len == entry.end - entry.start == layout.size:
        return None
    return layout, layout.decode(data, entry.start)


def older_policy(layout: Layout, value: Values) -> str | None:
    """What a transport policy meant before preview4, where its transport id shows that this is what it means."""
    if layout.name != "transport_policy":
        return None
    return _OLD_POLICIES.get((value.transport_policy, value.preferred_transport_id))


def preview(entries: Sequence[Entry], limit: int) -> str:
    types = (entry.fields.ext_type for entry in entries[:limit])
    listed = ",".join(r.CONTROL_EXTENSION_TYPE.names.get(number, f"{number:#06x}") for number in types)
    return f"extensions={listed[:limit]}{'…' if len(listed) > limit else ''}"


def nodes(outline: Outline, start: int, end: int) -> list[Node]:
    entries = EXTENSIONS.split(outline.data, start, end)
    return [_node(outline, f"body.extensions[{index}]", entry) for index, entry in enumerate(entries)]


def _node(outline: Outline, path: str, entry: Entry) -> Node:
    about, inside = outline.word(entry, "ext_type"), f"{path}.value"
    if known := value_of(entry, outline.data):
        fields = outline.fields(*known, inside, entry.start)
        if meant := older_policy(*known):
            fields[0].text += f"; in the older numbering, before preview4, {meant}"
        return outline.entry(path, entry, about, [outline.group(inside, entry.start, entry.end, "", fields)])
    if entry.fields.ext_type not in EXTENSION_VALUES:
        about += f", unregistered, in the {_RANGES[entry.fields.ext_type >> 14]} range"
    return outline.entry(path, entry, about, [outline.content(inside, entry.start, entry.end)])


def to_json(entries: Sequence[Entry], data: bytes, names: bool) -> list[Json]:
    listed = []
    for entry in entries:
        known = value_of(entry, data)
        value = {"value": entry_to_json(*known, names)} if known else content.to_json(data[entry.start : entry.end])
        listed.append(entry_to_json(entry.layout, entry.fields, names, EXTENSIONS.lengths) | value)
    return listed


def from_json(body: Json) -> bytes:
    return EXTENSIONS.join(_entry_from_json(item, path) for item, path in items_of(body, "extensions", "body"))


def _entry_from_json(item: object, path: str) -> bytes:
    entry, fields = entry_of(item, CONTROL_EXTENSION, ("value", *content.KEYS), path)
    if "ext_type" not in fields:
        raise EncodeError(path, "needs ext_type")
    if "value" not in entry:
        value = content.from_json(entry, path)
    elif layout := EXTENSION_VALUES.get(fields["ext_type"]):
        only_one(entry, "value", content.KEYS, path)
        value = pack(layout, fields_from_json(layout, entry["value"], f"{path}.value"), f"{path}.value")
    else:
        raise EncodeError(f"{path}.value", "only the standard extensions have fields; give hex, text or json")
    return pack(CONTROL_EXTENSION, {"ext_len": len(value)} | fields, path) + value


class Extensions(Body):
    keys = ("extensions",)

    def preview(self, frame: Frame, limit: int) -> str:
        start, end = body_span(frame)
        entries = parse(leading(frame, end), start, end) if end - start <= limits.BODY_PREVIEW_BYTES else None
        return preview(entries, limit) if entries else super().preview(frame, limit)

    def parts(self, outline: Outline) -> list[Node]:
        return nodes(outline, outline.start, outline.end)

    def to_json(self, frame: Frame, names: bool) -> Json:
        entries = parse(frame.raw, *body_span(frame))
        return {"extensions": to_json(entries, frame.raw, names)} if entries else super().to_json(frame, names)

    def build(self, body: Json, kind: MessageType, stated: Mapping[str, int]) -> tuple[bytes, Implied]:
        return (from_json(body), {}) if "extensions" in body else super().build(body, kind, stated)


class CloseReason(Extensions):
    """preview1 put extensions in a CLOSE. Today's SDKs put a reason there, or nothing."""

    surely_text = True

    def parts(self, outline: Outline) -> list[Node]:
        if parse(outline.data, outline.start, outline.end):
            return super().parts(outline)
        return Body.parts(self, outline)
