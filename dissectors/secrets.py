"""Overwrites credentials and resume tokens in a frame, before anything can show it."""

from dissectors.protocol.catalogue import HEADER_SIZE
from dissectors.records import Frame

MASK = b"*"


def secret_ranges(frame: Frame) -> list[tuple[int, int]]:
    start = HEADER_SIZE + frame.layout.size
    return [(start, len(frame.raw))] if start < len(frame.raw) else []


def mask(frame: Frame) -> None:
    if ranges := secret_ranges(frame):
        masked = bytearray(frame.raw)
        for start, end in ranges:
            masked[start:end] = MASK * (end - start)
        frame.unmasked, frame.head, frame.masked = frame.raw, bytes(masked), tuple(ranges)
