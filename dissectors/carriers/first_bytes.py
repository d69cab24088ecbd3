"""What the first bytes of a frame tell, before the rest is there."""

import struct

from dissectors.protocol.catalogue import BY_LEAD, HEADER_SIZE, MAGIC

LENGTHS = struct.Struct("<12xII")


def declared_length(data: bytes, at: int = 0) -> int:
    meta_len, body_len = LENGTHS.unpack_from(data, at)
    return int(HEADER_SIZE + meta_len + body_len)


def frame_length(data: bytes, at: int = 0) -> int | None:
    """None unless a frame starts here, and its lengths have arrived."""
    if len(data) < at + LENGTHS.size or not data.startswith(MAGIC, at):
        return None
    return declared_length(data, at)


def frame_name(start: bytes) -> str:
    kind = BY_LEAD.get(start[:8])
    return kind.name if kind else "a frame"
