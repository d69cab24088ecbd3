"""What a body dissector does. This base class treats the body as bytes with no structure."""

from typing import Any

from dissectors import text
from dissectors.protocol.catalogue import HEADER_SIZE
from dissectors.records import Frame
from dissectors.tree import Node


class Body:
    """All methods take any bytes, a masked or partial frame included, and raise nothing."""

    def preview(self, frame: Frame, limit: int) -> str:
        """A printable piece for the frame's line, with about `limit` characters of text at most."""
        return text.size(frame.body_len)

    def nodes(self, frame: Frame, names: bool) -> list[Node]:
        """The children of the tree's `body` node. They tile the bytes of `frame.body`."""
        body = frame.body
        return [Node("bytes", "body.bytes", HEADER_SIZE + frame.meta_len, len(body), text.size(len(body)))]

    def to_json(self, frame: Frame, names: bool) -> dict[str, Any]:
        """The record's `body`, from which the same bytes can be built again."""
        return {"hex": frame.body.hex()}

    def content(self, frame: Frame) -> bytes:
        """What the application said, without the protocol's wrapping: a prompt, a piece of streamed text."""
        return frame.body
