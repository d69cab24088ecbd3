"""WebSocket frame headers, and how to spot a frame that opens an NNRP message among unknown bytes.

websockets' own parser is an endpoint's: it stops for good at the first fault, and cannot step over a hole.
"""

import re
import zlib
from typing import NamedTuple

from dissectors.protocol.catalogue import BY_LEAD, MAGIC

FINAL, COMPRESSED, RESERVED, OPCODE = 0x80, 0x40, 0x30, 0x0F
CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
LONGEST_HEADER = 14
_LONGEST_CONTROL = 125
_LEAD_SIZE = 8
_DEFLATED_LEAD = 400  # a block's Huffman tables can come before its first byte
_OPENS_COMPRESSED = re.compile(rb"[\x42\xc2]")
_SPLITS_THE_MAGIC = re.compile(rb"\x02(?:[\x01-\x03]N|[\x81-\x83])")  # a first fragment of under four bytes


class Header(NamedTuple):
    bits: int  # FINAL, COMPRESSED, RESERVED and OPCODE
    key: bytes  # empty if not masked
    start: int  # of the payload
    end: int


def read_header(data: bytes | bytearray, at: int) -> Header | None:
    """None if it is not all there."""
    if len(data) < at + 2:
        return None
    length, start = data[at + 1] & 0x7F, at + 2
    if length > _LONGEST_CONTROL:
        start += 2 if length == 126 else 8
        length = int.from_bytes(data[at + 2 : start])
    key = b""
    if data[at + 1] & 0x80:
        key, start = bytes(data[start : start + 4]), start + 4
    return Header(data[at], key, start, start + length) if start <= len(data) else None


def fault(header: Header, in_message: bool, may_compress: bool) -> str | None:
    """What RFC 6455 has against this frame at this point."""
    bits, opcode = header.bits, header.bits & OPCODE
    if bits & RESERVED or (bits & COMPRESSED and not (may_compress and opcode in (TEXT, BINARY))):
        return f"a frame sets reserved bits 0x{bits & (RESERVED | COMPRESSED):02x} that no agreed extension allows"
    if opcode in (TEXT, BINARY):
        return "a message starts before the last one's final fragment" if in_message else None
    if opcode == CONTINUATION:
        return None if in_message else "a continuation frame follows no unfinished message"
    if opcode not in (CLOSE, PING, PONG):
        return f"a frame has the reserved opcode {opcode}"
    if not bits & FINAL or header.end - header.start > _LONGEST_CONTROL:
        return f"a control frame is fragmented, or longer than {_LONGEST_CONTROL} bytes"
    return None


def unmask(payload: bytes, key: bytes) -> bytes:
    """For a few bytes, without the 30 ms that it takes to import websockets."""
    if not key:
        return payload
    size = len(payload)
    return (int.from_bytes(payload) ^ int.from_bytes((key * (size // 4 + 1))[:size])).to_bytes(size)


def opens_nnrp(data: bytes | bytearray, header: Header) -> bool | None:
    """Whether the frame starts a binary message that starts an NNRP frame; None until enough of it is there."""
    if header.bits & (OPCODE | RESERVED) != BINARY:
        return False
    lead, more_to_come = _message_start(data, header, _DEFLATED_LEAD if header.bits & COMPRESSED else _LEAD_SIZE)
    if header.bits & COMPRESSED:
        try:
            lead = zlib.decompressobj(-zlib.MAX_WBITS).decompress(lead, _LEAD_SIZE)
        except zlib.error:
            return False
    if len(lead) < _LEAD_SIZE:
        return None if more_to_come and MAGIC.startswith(lead[: len(MAGIC)]) else lead.startswith(MAGIC)
    return lead in BY_LEAD


def _message_start(data: bytes | bytearray, first: Header, size: int) -> tuple[bytes, bool]:
    """Up to `size` bytes of a message, over its fragments, and whether the data ended before them."""
    start, header = b"", first
    for _ in range(2 * size):  # a control frame may follow each fragment
        if header.bits & OPCODE < CLOSE:
            wanted = min(header.end, header.start + size - len(start))
            start += unmask(bytes(data[header.start : wanted]), header.key)
            if len(start) == size or header.bits & FINAL:
                return start, len(data) < wanted
        if not (following := read_header(data, header.end)):
            return start, True
        if fault(following, in_message=True, may_compress=False):
            break
        header = following
    return start, False


def candidates(data: bytes, compressed: bool) -> list[int]:
    """Where frames may start that open an NNRP message, in order."""
    # A masked payload's first four bytes are the key, which stands just before them, XOR the magic.
    number = int.from_bytes(data, "little")
    unmasked = (number ^ number >> 32).to_bytes(len(data), "little")[:-4]
    starts = {match.start() for match in _OPENS_COMPRESSED.finditer(data)} if compressed else set()
    starts.update(match.start() for match in _SPLITS_THE_MAGIC.finditer(data))
    for view, masked in ((data, 0), (unmasked, 0x80)):
        found = -1
        while (found := view.find(MAGIC, found + 1)) >= 0:
            for header_size, lengths in ((2, range(126)), (4, (126,)), (10, (127,))):
                at = found - header_size
                if at >= 0 and data[at] & ~FINAL == BINARY and data[at + 1] ^ masked in lengths:
                    starts.add(at)
    return sorted(starts)


def shows_websocket(data: bytes) -> bool:
    starts = candidates(data, compressed=False)
    return bool(starts) and any((header := read_header(data, at)) and opens_nnrp(data, header) for at in starts)


def is_compressed_message(chunk: bytes) -> bool:
    """Whether a sender's write looks like a compressed frame. Searching every offset for one would be too slow."""
    header = read_header(chunk, 0) if chunk[0] & ~FINAL == COMPRESSED | BINARY else None
    return bool(header and ((header.bits & FINAL and header.end == len(chunk)) or opens_nnrp(chunk, header)))
