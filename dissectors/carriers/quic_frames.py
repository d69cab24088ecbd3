"""Walks the frames of a decrypted QUIC packet, and calls a handler for those that matter to an observer."""

import re
from typing import Protocol

from aioquic.buffer import Buffer, BufferReadError

_PADDING, _ACK, _ACK_ECN, _RESET_STREAM, _CRYPTO, _NEW_TOKEN = 0x00, 0x02, 0x03, 0x04, 0x06, 0x07
_STREAM, _HAS_OFFSET, _HAS_LENGTH, _FIN = 0x08, 0x04, 0x02, 0x01
_NEW_CONNECTION_ID, _PATH_FRAMES, _TRANSPORT_CLOSE, _APPLICATION_CLOSE = 0x18, (0x1A, 0x1B), 0x1C, 0x1D
_DATAGRAM, _DATAGRAM_WITH_LENGTH = 0x30, 0x31
_RESET_TOKEN_PARAMETER = 2
RESET_TOKEN_SIZE = 16
_NOT_PADDING = re.compile(rb"[^\0]")
# Frames that are only so many integers. 0x1f and 0xaf belong to the acknowledgement frequency draft, which quinn sends.
_INTEGERS = {0x01: 0, 0x05: 2, 0x10: 1, 0x11: 2, 0x12: 1, 0x13: 1, 0x14: 1, 0x15: 2, 0x16: 1, 0x17: 1, 0x19: 1}
_INTEGERS |= {0x1E: 0, 0x1F: 0, 0xAF: 4}


class Handler(Protocol):
    def stream(self, stream_id: int, offset: int, data: bytes, fin: bool) -> None: ...
    def reset(self, stream_id: int, code: int, final_size: int) -> None: ...
    def datagram(self, data: bytes) -> None: ...
    def acknowledged(self, first: int, last: int) -> None: ...
    def crypto(self, offset: int, data: bytes) -> None: ...
    def new_id(self, connection_id: bytes, reset_token: bytes) -> None: ...
    def close(self, code: int, by_application: bool, reason: bytes) -> None: ...


def walk(payload: bytes, handler: Handler) -> str | None:
    """Returns what stopped it, if it did not reach the end."""
    buffer, size = Buffer(data=payload), len(payload)
    integer, take = buffer.pull_uint_var, buffer.pull_bytes
    try:
        while not buffer.eof():
            kind = integer()
            if kind & ~7 == _STREAM:
                stream_id, offset = integer(), integer() if kind & _HAS_OFFSET else 0
                data = take(integer() if kind & _HAS_LENGTH else size - buffer.tell())
                handler.stream(stream_id, offset, data, bool(kind & _FIN))
            elif kind in (_ACK, _ACK_ECN):
                last, _, more_ranges, length = integer(), integer(), integer(), integer()
                handler.acknowledged(last - length, last)
                for _ in range(more_ranges):
                    last, length = last - length - integer() - 2, integer()
                    handler.acknowledged(last - length, last)
                for _ in range(3 if kind == _ACK_ECN else 0):
                    integer()
            elif kind == _PADDING:
                following = _NOT_PADDING.search(payload, buffer.tell())
                buffer.seek(following.start() if following else size)
            elif kind in _INTEGERS:
                for _ in range(_INTEGERS[kind]):
                    integer()
            elif not _rare_frame(kind, buffer, handler):
                return f"a frame of the unknown type 0x{kind:x}"
    except BufferReadError:
        return "a frame that runs past the end of its packet"
    return None


def _rare_frame(kind: int, buffer: Buffer, handler: Handler) -> bool:
    integer, take = buffer.pull_uint_var, buffer.pull_bytes
    if kind == _CRYPTO:
        handler.crypto(integer(), take(integer()))
    elif kind == _RESET_STREAM:
        handler.reset(integer(), integer(), integer())
    elif kind in (_DATAGRAM, _DATAGRAM_WITH_LENGTH):
        handler.datagram(take(buffer.capacity - buffer.tell() if kind == _DATAGRAM else integer()))
    elif kind == _NEW_CONNECTION_ID:
        integer(), integer()  # sequence number, retire prior to
        handler.new_id(take(buffer.pull_uint8()), take(RESET_TOKEN_SIZE))
    elif kind in (_TRANSPORT_CLOSE, _APPLICATION_CLOSE):
        code = integer()
        if kind == _TRANSPORT_CLOSE:
            integer()  # the type of the frame at fault
        handler.close(code, kind == _APPLICATION_CLOSE, take(integer()))
    elif kind == _NEW_TOKEN:
        take(integer())
    elif kind in _PATH_FRAMES:
        take(8)
    else:
        return False
    return True


def reset_token(transport_parameters: bytes) -> bytes | None:
    buffer = Buffer(data=transport_parameters)
    try:
        while True:
            kind, value = buffer.pull_uint_var(), buffer.pull_bytes(buffer.pull_uint_var())
            if kind == _RESET_TOKEN_PARAMETER:
                return value
    except BufferReadError:
        return None
