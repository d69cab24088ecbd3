"""permessage-deflate (RFC 7692) for one direction.

The largest window, never reset, reads whatever window and context takeover the peers agreed on. So the parameters
need not be known, which suits a capture that missed them.
"""

import zlib

from dissectors import limits

_WINDOW = 1 << zlib.MAX_WBITS
_FLUSH = b"\x00\x00\xff\xff"


class Inflater:
    def __init__(self) -> None:
        self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
        self._history = bytearray()

    @property
    def knows_window(self) -> bool:
        """Whether no message can refer to bytes from before this inflater's first."""
        return len(self._history) >= _WINDOW

    def inflate(self, payload: bytes, *, whole: bool = True) -> bytes | None:
        """At most a byte more than the largest frame. None if it is corrupt, or refers to bytes never seen."""
        try:
            message = self._stream.decompress(payload + _FLUSH if whole else payload, limits.FRAME_BYTES + 1)
        except zlib.error:
            return None
        self._history += message[-_WINDOW:]
        del self._history[:-_WINDOW]
        if self._stream.eof:
            # A message may end with a final block, and the next may still refer back to it.
            self._stream = zlib.decompressobj(-zlib.MAX_WBITS, bytes(self._history))
        return message
