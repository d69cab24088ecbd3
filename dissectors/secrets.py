"""Overwrites credentials and resume tokens in a frame, before anything can show it."""

from dissectors.bodies.blocks import AUTH, RESUME_TOKEN, blocks_of
from dissectors.protocol.catalogue import HEADER_SIZE
from dissectors.records import Frame

MASK = b"*"


def secret_ranges(frame: Frame) -> list[tuple[int, int]]:
    """The secret blocks where their place is certain, and otherwise everything after the metadata's fields."""
    start, end = HEADER_SIZE + frame.layout.size, len(frame.raw)
    if not frame.type.secret or start >= end:
        return []
    blocks = blocks_of(frame) if frame.regular else None
    # A hello's extensions show the order of its blocks. For a session's blocks, no source states one.
    if blocks is None or (len(blocks) > 1 and frame.type.body != "hello"):
        return [(start, end)]
    return [(block.start, block.end) for block in blocks if block.name in (AUTH, RESUME_TOKEN)]


def mask(frame: Frame) -> None:
    if ranges := secret_ranges(frame):
        masked = bytearray(frame.raw)
        for start, end in ranges:
            masked[start:end] = MASK * (end - start)
        frame.unmasked, frame.head, frame.masked = frame.wire, bytes(masked), tuple(ranges)
