"""Reads the inline objects of a tensor: the camera block, the tile index and the section table."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from dissectors.bodies.layouts import CAMERA_MAGIC, REPLAY_CAMERA, TENSOR_SECTION
from dissectors.bodies.regions import TENSOR
from dissectors.bodies.runs import Entry, Run, body_span, unclaimed
from dissectors.protocol import registries as r
from dissectors.protocol.layout import Values
from dissectors.records import Frame

CAMERA, TILE_INDEX, SECTION_TABLE = itemgetter("camera_block", "tile_index_block", "tensor_section_table")(
    r.CACHE_OBJECT_KIND.values
)
DENSE_RANGE, RAW_U16, DELTA_U16, BITSET = r.TILE_INDEX_MODE.names
MIXED_CODEC, FIXED_STRIDE = r.SECTION_FLAGS.names
SECTIONS = Run(TENSOR_SECTION, "codec_table_bytes", "length_table_bytes", "payload_bytes", padding="between")
MATRICES = ("view", "proj", "prev_view_proj")
TILE_ID_BYTES, LENGTH_BYTES, FLOAT_BYTES = 2, 4, 4
TILE_IDS = range(1 << 8 * TILE_ID_BYTES)


def numbers(code: str, data: bytes) -> tuple[int, ...]:
    """As many whole numbers of this `struct` code as `data` holds."""
    return struct.unpack_from(f"<{len(data) // struct.calcsize(code)}{code}", data)


def index_mode(frame: Frame) -> int:
    """A result has no field for it. The SDKs tell the two modes that they use there by the index's size."""
    if frame.type.name == "FRAME_SUBMIT":
        return frame.meta.tile_index_mode
    return RAW_U16 if frame.meta.tile_index_bytes else DENSE_RANGE


def tile_ids(frame: Frame, index: bytes) -> Sequence[int] | None:
    """None unless the index decodes to tile_count ids."""
    mode, count = index_mode(frame), frame.meta.tile_count
    if mode == DENSE_RANGE and not index:
        return range(frame.meta.tile_base_id, frame.meta.tile_base_id + count)
    if mode in (RAW_U16, DELTA_U16) and len(index) == count * TILE_ID_BYTES:
        listed = numbers("H", index)
        return listed if mode == RAW_U16 else list(accumulate(listed))
    if mode == BITSET and int.from_bytes(index, "little").bit_count() == count:
        return [8 * at + bit for at, byte in enumerate(index) if byte for bit in range(8) if byte >> bit & 1]
    return None


class Tables(NamedTuple):
    """Where the three parts of a section's content start."""

    codecs: int
    lengths: int
    payload: int


def tables_of(section: Entry) -> Tables:
    lengths = min(section.start + section.fields.codec_table_bytes, section.end)
    return Tables(section.start, lengths, min(lengths + section.fields.length_table_bytes, section.end))


def tile_lengths(section: Entry, data: bytes) -> tuple[int, ...]:
    tables = tables_of(section)
    return numbers("I", data[tables.lengths : tables.payload])


def tile_spans(section: Entry, data: bytes) -> list[tuple[int, int]] | None:
    """Where each tile's data lies. None unless the lengths and the stride account for the payload."""
    lengths, stride, start = (
        tile_lengths(section, data),
        section.fields.payload_stride_bytes,
        tables_of(section).payload,
    )
    size = stride * len(lengths) if stride else sum(lengths)
    if size != section.end - start or (stride and max(lengths, default=0) > stride):
        return None
    starts = range(start, section.end, stride) if stride else accumulate(lengths, initial=start)
    return [(at, at + length) for at, length in zip(starts, lengths, strict=False)]


def camera(data: bytes, start: int, end: int) -> tuple[Values, dict[str, tuple[int, int]]] | None:
    """A camera block in nnrp-py's replay format: its fields, and where its matrices lie."""
    if end - start < REPLAY_CAMERA.size or not data.startswith(CAMERA_MAGIC, start):
        return None
    fields, at, matrices = REPLAY_CAMERA.decode(data, start), start + REPLAY_CAMERA.size, {}
    for name in MATRICES:
        matrices[name] = (at, at := at + FLOAT_BYTES * getattr(fields, f"{name}_count"))
    return (fields, matrices) if at == end else None


def floats(data: bytes) -> list[float]:
    return [number for (number,) in struct.iter_unpack("<f", data)]


def bare_tensor(frame: Frame) -> dict[int, tuple[int, int]] | None:
    """Where the objects lie, by kind, if the body has the C# SDK's older layout: no prelude and no object headers."""
    if frame.layout is not frame.type.layout or not frame.meta.payload_kind_bitmap & TENSOR:
        return None
    start, end = body_span(frame)
    spans, at = {}, start
    for kind, size in ((CAMERA, getattr(frame.meta, "camera_bytes", 0)), (TILE_INDEX, frame.meta.tile_index_bytes)):
        spans[kind] = (at, at + size)
        at += size + -size % 8
    sections = SECTIONS.split(frame.raw, at, end)
    if not sections or len(sections) != frame.meta.section_count or unclaimed(sections, at, end):
        return None
    return spans | {SECTION_TABLE: (at, end)}
