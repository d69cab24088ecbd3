"""The nodes of an inline object's content."""

from collections.abc import Sequence

from dissectors import limits, text
from dissectors.bodies import tensors
from dissectors.bodies.layouts import REPLAY_CAMERA
from dissectors.bodies.outline import Outline
from dissectors.bodies.runs import Entry
from dissectors.protocol import registries as r
from dissectors.tree import Node

_ROW = 16
_MATRIX_ROW = 4


def object_nodes(outline: Outline, path: str, kind: int, start: int, end: int) -> list[Node]:
    if kind == tensors.SECTION_TABLE:
        sections = tensors.SECTIONS.split(outline.data, start, end)
        return [_section(outline, f"{path}.sections[{index}]", section) for index, section in enumerate(sections)]
    if kind == tensors.TILE_INDEX and (ids := tensors.tile_ids(outline.frame, outline.data[start:end])):
        return [_listing(outline, f"{path}.tile_ids", start, end, [*map(str, ids)])]
    if kind == tensors.CAMERA and (camera := tensors.camera(outline.data, start, end)):
        (fields, matrices), path = camera, f"{path}.camera"
        nodes = outline.fields(REPLAY_CAMERA, fields, path, start)
        for name, (first, last) in matrices.items():
            values = [f"{value:g}" for value in tensors.floats(outline.data[first:last])]
            nodes.append(_listing(outline, f"{path}.{name}", first, last, values, _MATRIX_ROW))
        return [outline.group(path, start, end, "nnrp-py's replay format", nodes)]
    return [outline.content(f"{path}.", start, end)]


def _listing(outline: Outline, path: str, start: int, end: int, values: Sequence[str], row: int = _ROW) -> Node:
    rows = [", ".join(values[at : at + row]) for at in range(0, len(values), row)]
    if len(rows) > 1:
        return outline.leaf(path, start, end, text.plural(len(values), "value"), rows)
    return outline.leaf(path, start, end, "".join(rows))


def _section(outline: Outline, path: str, section: Entry) -> Node:
    data, tables, fields = outline.data, tensors.tables_of(section), section.fields
    nodes = [
        outline.leaf(f"{path}.codec_table", tables.codecs, tables.lengths),
        outline.leaf(f"{path}.length_table", tables.lengths, tables.payload),
        outline.leaf(f"{path}.payload", tables.payload, section.end),
    ]
    if max(fields.codec_table_bytes, fields.length_table_bytes // tensors.LENGTH_BYTES) <= limits.BODY_PARTS:
        codecs = [*map(r.CODEC.label if outline.names else str, data[tables.codecs : tables.lengths])]
        lengths = [*map(str, tensors.tile_lengths(section, data))]
        nodes[0] = _listing(outline, nodes[0].path, tables.codecs, tables.lengths, codecs)
        nodes[1] = _listing(outline, nodes[1].path, tables.lengths, tables.payload, lengths)
        nodes[2].text += f" in {text.plural(len(lengths), 'tile')}"
    about = ", ".join(outline.word(section, name) for name in ("role_id", "dtype_id", "codec_id"))
    return outline.entry(path, section, about, nodes)
