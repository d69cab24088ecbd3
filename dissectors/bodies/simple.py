"""Two small bodies: a probe's filler, and a session patch's block."""

from collections.abc import Mapping

from dissectors import limits, text
from dissectors.bodies.body import Body
from dissectors.bodies.layouts import TENSOR_PROFILE_PATCH
from dissectors.bodies.outline import Outline
from dissectors.bodies.runs import body_span, pack
from dissectors.bodies.shapes import Implied, Json, entry_to_json
from dissectors.json_values import EncodeError, bytes_from_json, fields_from_json
from dissectors.protocol.layout import Values
from dissectors.protocol.message import MessageType
from dissectors.records import Frame
from dissectors.tree import Node


def _fill(body: bytes) -> str | None:
    """The one byte that the body repeats, in hex."""
    return body[:1].hex() if body and body.count(body[0]) == len(body) else None


class Filler(Body):
    keys = ("fill", "length")

    def preview(self, frame: Frame, limit: int) -> str:
        return text.size(frame.body_len)

    def parts(self, outline: Outline) -> list[Node]:
        about = text.size(outline.end - outline.start)
        if fill := _fill(outline.frame.body):
            about += f" of 0x{fill}"
        return [outline.leaf("body.filler", outline.start, outline.end, about)]

    def to_json(self, frame: Frame, names: bool) -> Json:
        body = frame.body
        return {"fill": fill, "length": len(body)} if (fill := _fill(body)) else super().to_json(frame, names)

    def build(self, body: Json, kind: MessageType, stated: Mapping[str, int]) -> tuple[bytes, Implied]:
        if not any(key in body for key in self.keys):
            return super().build(body, kind, stated)
        fill, length = bytes_from_json(body.get("fill", "00"), "body.fill"), body.get("length")
        if len(fill) != 1:
            raise EncodeError("body.fill", "expected one byte, as two hex digits")
        if type(length) is not int or not 0 <= length <= limits.FRAME_BYTES:
            raise EncodeError("body.length", f"expected a number of bytes, {text.size(limits.FRAME_BYTES)} at most")
        return fill * length, {}


def _patch(frame: Frame) -> Values | None:
    start, end = body_span(frame)
    fits = frame.body_len == end - start == TENSOR_PROFILE_PATCH.size
    return TENSOR_PROFILE_PATCH.decode(frame.raw, start) if fits else None


class ProfilePatch(Body):
    """Only the tensor profile defines a patch block."""

    keys = ("patch",)

    def preview(self, frame: Frame, limit: int) -> str:
        patch = _patch(frame)
        return "size={}x{}..{}x{}".format(*patch) if patch else super().preview(frame, limit)

    def parts(self, outline: Outline) -> list[Node]:
        if not (patch := _patch(outline.frame)):
            return super().parts(outline)
        fields = outline.fields(TENSOR_PROFILE_PATCH, patch, "body.patch", outline.start)
        return [outline.group("body.patch", outline.start, outline.end, TENSOR_PROFILE_PATCH.name, fields)]

    def to_json(self, frame: Frame, names: bool) -> Json:
        patch = _patch(frame)
        return {"patch": entry_to_json(TENSOR_PROFILE_PATCH, patch, names)} if patch else super().to_json(frame, names)

    def build(self, body: Json, kind: MessageType, stated: Mapping[str, int]) -> tuple[bytes, Implied]:
        if "patch" not in body:
            return super().build(body, kind, stated)
        fields = fields_from_json(TENSOR_PROFILE_PATCH, body["patch"], "body.patch")
        return pack(TENSOR_PROFILE_PATCH, fields, "body.patch"), {}
