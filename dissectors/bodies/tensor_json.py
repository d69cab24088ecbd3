"""The JSON of an inline object's content. A structured form is used only if it builds the same bytes again."""

import math
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from dissectors import limits, text
from dissectors.bodies import content, tensors
from dissectors.bodies.layouts import CAMERA_MAGIC, REPLAY_CAMERA, TENSOR_SECTION
from dissectors.bodies.runs import pack
from dissectors.bodies.shapes import Implied, Json, entry_of, entry_to_json, items_of, object_of, only_one
from dissectors.json_values import EncodeError, bytes_from_json, value_from_json
from dissectors.protocol import registries as r
from dissectors.protocol.base_data import FRAME_SUBMIT
from dissectors.protocol.layout import u32
from dissectors.records import Frame

KIND_OF_KEY = {"camera": tensors.CAMERA, "tile_ids": tensors.TILE_INDEX, "sections": tensors.SECTION_TABLE}
KEYS = (*KIND_OF_KEY, "tile_index_mode", *content.KEYS)
_JITTERS = ("jitter_x", "jitter_y")
_TILE_ID = u32("tile_id")
_MODE = FRAME_SUBMIT.by_name["tile_index_mode"]


def to_json(frame: Frame, kind: int, start: int, end: int, names: bool) -> Json:
    data, structured = frame.raw, None
    if kind == tensors.CAMERA:
        structured = _camera_to_json(data, start, end)
    elif kind == tensors.SECTION_TABLE:
        structured = _sections_to_json(data, start, end, names)
    elif kind == tensors.TILE_INDEX and start < end and (ids := tensors.tile_ids(frame, data[start:end])):
        mode = tensors.index_mode(frame)
        structured = {"tile_index_mode": r.TILE_INDEX_MODE.names[mode] if names else mode, "tile_ids": list(ids)}
    with suppress(EncodeError):
        if structured and from_json(structured, {}, "")[0] == data[start:end]:
            return structured
    return content.to_json(data[start:end]) if start < end else {}


def from_json(entry: Json, stated: Mapping[str, int], path: str) -> tuple[bytes, Implied]:
    for key in KIND_OF_KEY:
        if key in entry:
            only_one(entry, key, (*KIND_OF_KEY, *content.KEYS), path)
    if "tile_ids" in entry:
        mode = entry.get("tile_index_mode", stated.get("tile_index_mode", tensors.RAW_U16))
        ids = [value_from_json(_TILE_ID, item, where) for item, where in items_of(entry, "tile_ids", path)]
        return _index_from_ids(ids, value_from_json(_MODE, mode, f"{path}.tile_index_mode"), f"{path}.tile_ids")
    if "tile_index_mode" in entry:
        raise EncodeError(f"{path}.tile_index_mode", "belongs beside tile_ids")
    if "sections" in entry:
        return _sections_from_json(entry, path)
    if "camera" in entry:
        return _camera_from_json(entry["camera"], f"{path}.camera"), {}
    return content.from_json(entry, path), {}


def _index_from_ids(ids: Sequence[int], mode: int, path: str) -> tuple[bytes, Implied]:
    implied = {"tile_count": len(ids), "tile_index_mode": mode}
    steps = [later - earlier for earlier, later in pairwise(ids)]
    if mode not in r.TILE_INDEX_MODE.names:
        raise EncodeError(path, f"cannot be listed in tile_index_mode {mode}; give hex")
    if mode == tensors.DENSE_RANGE:
        if set(steps) - {1}:
            raise EncodeError(path, "must count up by one in dense_range")
        return b"", implied | {"tile_base_id": ids[0] if ids else 0}
    if max(ids, default=0) not in tensors.TILE_IDS:
        raise EncodeError(path, f"holds {max(ids)}; a listed id may be {tensors.TILE_IDS[-1]} at most")
    if mode != tensors.RAW_U16 and min(steps, default=1) < 1:
        raise EncodeError(path, f"must ascend in {r.TILE_INDEX_MODE.names[mode]}")
    if mode == tensors.BITSET:
        bits = sum(1 << tile for tile in ids)
        return bits.to_bytes(-(-bits.bit_length() // 8), "little"), implied
    return struct.pack(f"<{len(ids)}H", *(ids if mode == tensors.RAW_U16 else [*ids[:1], *steps])), implied


def _sections_to_json(data: bytes, start: int, end: int, names: bool) -> Json | None:
    listed, tiles = [], 0
    for section in tensors.SECTIONS.split(data, start, end):
        tiles += section.fields.length_table_bytes // tensors.LENGTH_BYTES + section.fields.codec_table_bytes
        if tiles > limits.BODY_JSON_VALUES or (spans := tensors.tile_spans(section, data)) is None:
            return None
        entry = entry_to_json(TENSOR_SECTION, section.fields, names, tensors.SECTIONS.lengths)
        if codecs := data[section.start : tensors.tables_of(section).lengths]:
            entry["codecs"] = [r.CODEC.names.get(codec, codec) if names else codec for codec in codecs]
        listed.append(entry | {"tiles": [data[first:last].hex() for first, last in spans]})
    return {"sections": listed} if listed else None


def _sections_from_json(owner: Json, path: str) -> tuple[bytes, Implied]:
    sections, implied, room = [], {}, limits.FRAME_BYTES
    for item, where in items_of(owner, "sections", path):
        entry, fields = entry_of(item, TENSOR_SECTION, ("codecs", "tiles"), where)
        codec = TENSOR_SECTION.by_name["codec_id"]
        codecs = bytes(value_from_json(codec, each, at) for each, at in items_of(entry, "codecs", where))
        tiles = [bytes_from_json(each, at) for each, at in items_of(entry, "tiles", where)]
        stride = fields.get("payload_stride_bytes", 0)
        if (room := room - stride * len(tiles)) < 0:
            raise EncodeError(f"{where}.payload_stride_bytes", f"makes more than {text.size(limits.FRAME_BYTES)}")
        lengths = struct.pack(f"<{len(tiles)}I", *map(len, tiles))
        parts = codecs, lengths, b"".join(tile.ljust(stride, b"\0") for tile in tiles)
        computed = dict(zip(tensors.SECTIONS.lengths, map(len, parts), strict=True))
        computed["section_flags"] = (tensors.MIXED_CODEC if codecs else 0) | (tensors.FIXED_STRIDE if stride else 0)
        sections.append(b"".join([pack(TENSOR_SECTION, computed | fields, where), *parts]))
        implied["tile_count"] = len(tiles)
    return tensors.SECTIONS.join(sections), implied | {"section_count": len(sections)}


def _camera_to_json(data: bytes, start: int, end: int) -> Json | None:
    if not (camera := tensors.camera(data, start, end)):
        return None
    fields, spans = camera
    jitters = tensors.floats(struct.pack("<2I", fields.jitter_x, fields.jitter_y))
    matrices = {name: tensors.floats(data[first:last]) for name, (first, last) in spans.items()}
    # JSON has no infinity and no NaN, and its tools lose the sign of a zero.
    for values in (jitters, *matrices.values()):
        if not all(math.isfinite(value) and (value or math.copysign(1, value) > 0) for value in values):
            return None
    return {"camera": {"version": fields.version, **dict(zip(_JITTERS, jitters, strict=True)), **matrices}}


def _camera_from_json(value: object, path: str) -> bytes:
    camera = object_of(value, ("version", *_JITTERS, *tensors.MATRICES), path)
    version = value_from_json(REPLAY_CAMERA.by_name["version"], camera.get("version", 1), f"{path}.version")
    fields, matrices = {"magic": int.from_bytes(CAMERA_MAGIC, "little"), "version": version}, b""
    for name in _JITTERS:
        fields[name] = int.from_bytes(_float(camera.get(name, 0), f"{path}.{name}"), "little")
    for name in tensors.MATRICES:
        values = [_float(item, where) for item, where in items_of(camera, name, path)]
        fields[f"{name}_count"] = len(values)
        matrices += b"".join(values)
    return pack(REPLAY_CAMERA, fields, path) + matrices


def _float(value: object, path: str) -> bytes:
    if type(value) in (int, float):
        with suppress(OverflowError, struct.error):
            return struct.pack("<f", value)
    raise EncodeError(path, "expected a number that fits a 32-bit float")
