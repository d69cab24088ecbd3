"""The body of FRAME_SUBMIT and RESULT_PUSH."""

from collections.abc import Iterator, Mapping, Sequence

from dissectors import limits, text
from dissectors.bodies import content, openai, regions, regions_json, tensors
from dissectors.bodies.body import Body
from dissectors.bodies.layouts import PRELUDE
from dissectors.bodies.outline import Outline
from dissectors.bodies.runs import Entry, body_span
from dissectors.bodies.shapes import Implied, Json, content_of, only_one
from dissectors.bodies.tensor_tree import object_nodes
from dissectors.protocol.message import MessageType
from dissectors.records import Frame
from dissectors.tree import Node


class RegionsBody(Body):
    keys = (*regions_json.KEYS, "bare")

    def preview(self, frame: Frame, limit: int) -> str:
        start, end = body_span(frame)
        reach = start + limits.BODY_PREVIEW_BYTES
        found = regions.split(frame, reach)
        if found is None:
            return openai.preview(frame, start, end, limit)
        payloads = found.payloads()
        if not payloads or payloads[0][0] >= min(end, reach):
            return text.size(frame.body_len) if frame.body_len > PRELUDE.size else ""
        first, last = payloads[0]
        words = openai.preview(frame, first, min(last, end), limit)
        return f"{words} +{len(payloads) - 1} more" if len(payloads) > 1 else words

    def parts(self, outline: Outline) -> list[Node]:
        if found := regions.split(outline.frame):
            return list(_region_nodes(outline, found))
        if spans := tensors.bare_tensor(outline.frame):
            nodes = [node for kind, span in spans.items() for node in object_nodes(outline, "body.bare", kind, *span)]
            about = "tensor in the older layout of the C# SDK, with no prelude"
            return [outline.group("body.bare", outline.start, outline.end, about, nodes)]
        return super().parts(outline)

    def to_json(self, frame: Frame, names: bool) -> Json:
        if found := regions.split(frame):
            return regions_json.to_json(frame, found, names) or {"hex": frame.body.hex()}
        plain = content.to_json(frame.body)
        return plain if "hex" in plain else {"bare": plain}

    def build(self, body: Json, kind: MessageType, stated: Mapping[str, int]) -> tuple[bytes, Implied]:
        if "hex" in body:
            return super().build(body, kind, stated)
        if "bare" in body:
            only_one(body, "bare", self.keys, "body")
            return content_of(body["bare"], "body.bare"), {}
        if any(key in body for key in content.KEYS):
            content.from_json(body, "body")  # so that an error names the key as it was written
            body = {"payloads": [body]}
        data, implied = regions_json.from_json(body, stated)
        return data, {name: value for name, value in implied.items() if name in kind.layout.by_name}

    def content(self, frame: Frame) -> bytes:
        return regions.content_of(frame)


def _region_nodes(outline: Outline, found: regions.Regions) -> Iterator[Node]:
    prelude = outline.fields(PRELUDE, found.prelude, "body.prelude", outline.start)
    yield outline.group("body.prelude", outline.start, found.objects_at, "", prelude)
    for index, entry in enumerate(found.objects):
        path, kind = f"body.objects[{index}]", entry.fields.object_kind
        about = outline.word(entry, "object_kind")
        ids = tensors.tile_ids(outline.frame, b"") if kind == tensors.TILE_INDEX and entry.start == entry.end else None
        if ids:
            about += f", tiles {ids[0]} to {ids[-1]}"
        yield outline.entry(path, entry, about, object_nodes(outline, path, kind, entry.start, entry.end))
    for index, entry in enumerate(found.references):
        yield outline.entry(f"body.references[{index}]", entry, outline.word(entry, "object_kind"))
    yield from _payload_nodes(outline, "payloads", found.descriptors, found.payloads(), "payload_kind")
    yield from _payload_nodes(
        outline, "extension_frames", found.extensions, found.extension_payloads(), "extension_kind"
    )


def _payload_nodes(
    outline: Outline, key: str, descriptors: Sequence[Entry], spans: Sequence[tuple[int, int]], kind: str
) -> Iterator[Node]:
    """A descriptor and its payload lie apart, but share a path, as they share one object in the JSON."""
    for index, entry in enumerate(descriptors):
        about = outline.word(entry, kind) if kind in entry.layout.by_name else ""
        node = outline.entry(f"body.{key}[{index}]", entry, about)
        node.label = f"descriptors[{index}]"
        yield node
    for index, (start, end) in enumerate(spans):
        node = outline.content(f"body.{key}[{index}].content", start, end)
        node.label = f"{key}[{index}]"
        yield node
