"""Overwrites credentials and resume tokens in a frame, before anything can show it."""

import re

from dissectors.bodies.blocks import AUTH, RESUME_TOKEN, blocks_of
from dissectors.protocol.catalogue import BY_LEAD, HEADER_SIZE, TYPES
from dissectors.records import Frame

MASK = b"*"
_SECRET_LEAD = re.compile(b"|".join(re.escape(lead) for lead, kind in BY_LEAD.items() if kind.secret))
_OPENING_SIZES = {TYPES[name].layout.size for name in ("CLIENT_HELLO", "SESSION_OPEN")}


def secret_ranges(frame: Frame) -> list[tuple[int, int]]:
    """The secret blocks where their place is certain, and otherwise everything after the metadata's fields."""
    if not (frame.type.assigned or frame.session_id) and frame.meta_len in _OPENING_SIZES:
        # It may be a hello or an open with the wrong msg_type.
        start = min([HEADER_SIZE + frame.meta_len, *(start for start, _ in _swallowed(frame))])
        return [(start, len(frame.raw))] if start < len(frame.raw) else []
    if not frame.type.secret:
        return [] if frame.regular and not frame.findings else _swallowed(frame)
    start, end = HEADER_SIZE + frame.layout.size, len(frame.raw)
    if start >= end:
        return []
    blocks = blocks_of(frame) if frame.regular else None
    # A hello's extensions show the order of its blocks. For a session's blocks, no source states one.
    if blocks is None or (len(blocks) > 1 and frame.type.body != "hello"):
        return [(start, end)]
    return [(block.start, block.end) for block in blocks if block.name in (AUTH, RESUME_TOKEN)]


def _swallowed(frame: Frame) -> list[tuple[int, int]]:
    """A frame whose lengths are too large takes in the frames that follow it, with their secrets."""
    if not (found := _SECRET_LEAD.search(frame.raw, HEADER_SIZE)):
        return []
    start = max(found.start() + HEADER_SIZE + BY_LEAD[found[0]].layout.size, HEADER_SIZE + frame.layout.size)
    return [(start, len(frame.raw))] if start < len(frame.raw) else []


def mask(frame: Frame) -> None:
    if ranges := secret_ranges(frame):
        masked = bytearray(frame.raw)
        for start, end in ranges:
            masked[start:end] = MASK * (end - start)
        frame.unmasked, frame.head, frame.masked = frame.wire, bytes(masked), tuple(ranges)
