"""The JSON of a body with a prelude: its objects, references and payloads, without the numbers that place them."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from dissectors.bodies import content, openai, tensor_json, tensors
from dissectors.bodies.layouts import DESCRIPTOR, EXTENSION_DESCRIPTOR, INLINE_OBJECT, OBJECT_REFERENCE, PRELUDE
from dissectors.bodies.regions import (
    OBJECTS,
    PLACE,
    PLACE_FIELDS,
    REGION_LENGTHS,
    SLOTS,
    STRUCTURED_EVENT,
    TENSOR,
    TOKEN_CHUNK,
    Regions,
)
from dissectors.bodies.runs import Entry, is_exact, pack
from dissectors.bodies.shapes import Implied, Json, entry_of, entry_to_json, items_of
from dissectors.json_values import EncodeError, fields_from_json
from dissectors.protocol import registries as r
from dissectors.protocol.layout import Layout
from dissectors.records import Frame

KEYS = ("prelude", "objects", "references", "payloads", "extension_frames")

_USUAL_TOKEN_CHUNK = {
    "profile_id": r.PROFILE.values["token"],
    "descriptor_flags": r.DESCRIPTOR_FLAGS.values["partial"],
    "schema_id": r.SCHEMA_ID.values["token_delta"],
    "schema_version": 3,
    "stream_semantics": r.STREAM_SEMANTICS.values["append"],
}
_USUAL_OPENAI = {"stream_semantics": r.STREAM_SEMANTICS.values["snapshot"]}
_SIZE_FIELD = {tensors.CAMERA: "camera_bytes", tensors.TILE_INDEX: "tile_index_bytes"}
_TENSOR_OBJECTS = frozenset(tensor_json.KIND_OF_KEY.values())


def to_json(frame: Frame, regions: Regions, names: bool) -> Json | None:
    """None where building it again would place something differently: gaps, overlaps, odd padding, older layouts."""
    data, body = frame.raw, Json()
    if not (
        len(data) == regions.end
        and is_exact(regions.objects, data, regions.objects_at, regions.references_at)
        and _fill(regions.references, OBJECT_REFERENCE, regions.descriptors_at - regions.references_at)
        and _fill(regions.descriptors, DESCRIPTOR, regions.payloads_at - regions.descriptors_at)
        and _fill(regions.extensions, EXTENSION_DESCRIPTOR, regions.extension_payloads_at - regions.extensions_at)
    ):
        return None
    payloads = _payloads_to_json(regions.descriptors, data, regions.payloads_at, regions.extensions_at, names)
    extensions = _payloads_to_json(regions.extensions, data, regions.extension_payloads_at, regions.end, names)
    if payloads is None or extensions is None:
        return None
    if regions.prelude.body_flags or regions.prelude.reserved:
        body["prelude"] = entry_to_json(PRELUDE, regions.prelude, names, REGION_LENGTHS)
    if regions.objects:
        body["objects"] = [
            entry_to_json(INLINE_OBJECT, entry.fields, names, OBJECTS.lengths)
            | tensor_json.to_json(frame, entry.fields.object_kind, entry.start, entry.end, names)
            for entry in regions.objects
        ]
    if regions.references:
        body["references"] = [entry_to_json(OBJECT_REFERENCE, entry.fields, names) for entry in regions.references]
    body["payloads"] = payloads
    if extensions:
        body["extension_frames"] = extensions
    return body


def _fill(entries: Sequence[Entry], layout: Layout, size: int) -> bool:
    return len(entries) * layout.size == size and (not entries or entries[0].layout is layout)


def _payloads_to_json(
    descriptors: Sequence[Entry], data: bytes, start: int, end: int, names: bool
) -> list[Json] | None:
    listed, at = [], start
    for descriptor in descriptors:
        layout = descriptor.layout
        offset, length = PLACE[layout](descriptor.fields)
        if start + offset != at:
            return None
        entry = entry_to_json(layout, descriptor.fields, names, PLACE_FIELDS[layout])
        listed.append(entry | content.to_json(data[at : at + length]))
        at += length
    return listed if at == end else None


def from_json(body: Json, stated: Mapping[str, int]) -> tuple[bytes, Implied]:
    """The implied values are those of a submit and of a result together."""
    objects, inline_kinds, implied = _objects_from_json(body, stated)
    references, referenced_kinds = _references_from_json(body)
    descriptors, payloads, payload_kinds = _payloads_from_json(body, "payloads", DESCRIPTOR)
    extensions, extension_payloads, _ = _payloads_from_json(body, "extension_frames", EXTENSION_DESCRIPTOR)
    parts = objects, references, descriptors, payloads, extensions, extension_payloads
    prelude = dict(zip(REGION_LENGTHS, map(len, parts), strict=True))
    prelude |= fields_from_json(PRELUDE, body.get("prelude", {}), "body.prelude")

    tensor = TENSOR if _TENSOR_OBJECTS & {*inline_kinds, *referenced_kinds} else 0
    implied |= {"payload_kind_bitmap": reduce(or_, payload_kinds, tensor), "payload_frame_count": len(payload_kinds)}
    if tiles := stated.get("tile_count", implied.get("tile_count", 0)):
        implied["covered_tile_count"] = max(0, tiles - stated.get("dropped_tile_count", 0))
    if mask := sum(bit for kind, bit in SLOTS.items() if kind in referenced_kinds):
        mode = "mixed" if SLOTS.keys() & inline_kinds else "reference"
        implied |= {"object_ref_mask": mask, "submit_mode": r.SUBMIT_MODE.values[mode]}
    return b"".join([pack(PRELUDE, prelude, "body.prelude"), *parts]), implied


def _objects_from_json(body: Json, stated: Mapping[str, int]) -> tuple[bytes, set[int], Implied]:
    objects, kinds, implied = [], set(), Implied()
    for item, path in items_of(body, "objects", "body"):
        entry, fields = entry_of(item, INLINE_OBJECT, tensor_json.KEYS, path)
        by_content = next((kind for key, kind in tensor_json.KIND_OF_KEY.items() if key in entry), None)
        if (kind := fields.get("object_kind", by_content)) is None:
            raise EncodeError(path, "needs object_kind")
        data, follows = tensor_json.from_json(entry, stated, path)
        objects.append(pack(INLINE_OBJECT, {"object_kind": kind, "object_bytes": len(data)} | fields, path) + data)
        kinds.add(kind)
        implied = follows | implied | ({_SIZE_FIELD[kind]: len(data)} if kind in _SIZE_FIELD else {})
    return OBJECTS.join(objects), kinds, implied


def _references_from_json(body: Json) -> tuple[bytes, set[int]]:
    references, kinds = [], set()
    for item, path in items_of(body, "references", "body"):
        _, fields = entry_of(item, OBJECT_REFERENCE, (), path)
        if "object_kind" not in fields:
            raise EncodeError(path, "needs object_kind")
        references.append(pack(OBJECT_REFERENCE, fields, path))
        kinds.add(fields["object_kind"])
    return b"".join(references), kinds


def _payloads_from_json(body: Json, key: str, layout: Layout) -> tuple[bytes, bytes, list[int]]:
    descriptors, payloads, kinds = bytearray(), bytearray(), []
    for item, path in items_of(body, key, "body"):
        entry, fields = entry_of(item, layout, content.KEYS, path)
        data = content.from_json(entry, path)
        if layout is DESCRIPTOR:
            fields = _usual_descriptor(entry, fields, data) | fields
            kinds.append(fields["payload_kind"])
        place = dict(zip(PLACE_FIELDS[layout], (len(payloads), len(data)), strict=True))
        descriptors += pack(layout, place | fields, path)
        payloads += data
    return bytes(descriptors), bytes(payloads), kinds


def _usual_descriptor(entry: Json, fields: Mapping[str, int], data: bytes) -> dict[str, int]:
    """What the SDKs' builders would put in the fields that are left out."""
    by_form = "structured_event" if "json" in entry else "opaque_bytes" if "hex" in entry else "token_chunk"
    kind = fields.get("payload_kind", r.PAYLOAD_KIND.values[by_form])
    if kind == TOKEN_CHUNK:
        return {"payload_kind": kind} | _USUAL_TOKEN_CHUNK
    if kind == STRUCTURED_EVENT and "stream_semantics" not in fields and _is_openai(data):
        return {"payload_kind": kind} | _USUAL_OPENAI
    return {"payload_kind": kind}


def _is_openai(data: bytes) -> bool:
    event = openai.parse_event(data)
    return event["type"] in openai.EVENT_KEYS if event else openai.claims_profile(data)
