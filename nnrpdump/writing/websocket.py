"""Made-up WebSocket, for a relay's file: where a message ends can be the very fault."""

import struct

from dissectors.carriers.websocket.frames import BINARY, FINAL, TEXT

_UPGRADE = b"Upgrade: websocket\r\nConnection: Upgrade\r\n"
# The client's own request is left out, as it may hold credentials. The key and its answer are RFC 6455's example.
REQUEST = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\n%bSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n" % _UPGRADE
)
RESPONSE = (
    b"HTTP/1.1 101 Switching Protocols\r\n%bSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n" % _UPGRADE
)


def message(data: bytes, *, is_text: bool, from_client: bool) -> bytes:
    """A client must mask, and a key of zeros leaves the bytes as they are."""
    bits, masked, size = FINAL | (TEXT if is_text else BINARY), from_client << 7, len(data)
    if size < 126:
        header = bytes([bits, masked | size])
    elif size < 1 << 16:
        header = struct.pack(">BBH", bits, masked | 126, size)
    else:
        header = struct.pack(">BBQ", bits, masked | 127, size)
    return header + bytes(4 * from_client) + data
