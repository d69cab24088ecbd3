"""What a body dissector does. This base class treats the body as bytes with no structure."""

from collections.abc import Mapping
from typing import Any

from dissectors import text
from dissectors.json_values import EncodeError, bytes_from_json
from dissectors.protocol.catalogue import HEADER_SIZE
from dissectors.protocol.message import MessageType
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

    def from_json(self, value: object, kind: MessageType, stated: Mapping[str, int]) -> tuple[bytes, dict[str, int]]:
        """The inverse of `to_json`. `stated` holds the metadata fields that the record gives.

        Returns the bytes, and the metadata values that follow from them: lengths, counts, payload kinds. The caller
        uses those for fields that were left out. This one method raises, and only `EncodeError`.
        """
        if not isinstance(value, dict) or value.keys() != {"hex"}:
            raise EncodeError("body", 'expected {"hex": …}')
        data = bytes_from_json(value["hex"], "body.hex")
        return data, {kind.blocks[-1]: len(data)} if kind.blocks else {}

    def content(self, frame: Frame) -> bytes:
        """What the application said, without the protocol's wrapping: a prompt, a piece of streamed text."""
        return frame.body
