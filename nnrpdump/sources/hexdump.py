"""Hex as people paste it."""

from collections.abc import Iterator

from nnrpdump.errors import Error
from nnrpdump.sources.items import Dump, Item


def is_text(start: bytes) -> bool:
    return start[:64].isascii() and b"\0" not in start[:64]


def read(name: str, data: bytes) -> Iterator[Item]:
    try:
        yield Dump([bytes.fromhex(data.decode())])
    except ValueError:
        raise Error(f"{name} is not a capture, an NNRP byte stream or a hex dump") from None
