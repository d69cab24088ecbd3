"""Puts fragmented IP packets together again."""

from dissectors import limits

_LARGEST_PACKET = 0xFFFF


class Fragments:
    """A packet that never completes is dropped in time; the layer above then sees its bytes as missing."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, dict[int, bytes]] = {}
        self._lengths: dict[bytes, int] = {}
        self._held: dict[bytes, int] = {}

    def add(self, key: bytes, offset: int, more: bool, data: bytes) -> bytes | None:
        """The whole payload, once this piece completes it."""
        if key not in self._pieces and len(self._pieces) >= limits.FRAGMENTED_PACKETS:
            self._forget(next(iter(self._pieces)))
        pieces = self._pieces.setdefault(key, {})
        held = self._held[key] = self._held.get(key, 0) + len(data)
        pieces[offset] = max(data, pieces.get(offset, b""), key=len)
        if not more:
            self._lengths[key] = offset + len(data)
        if held < self._lengths.get(key, held + 1):
            if held > 4 * _LARGEST_PACKET:
                self._forget(key)
            return None
        whole = bytearray()
        for start, piece in sorted(pieces.items()):
            if start > len(whole):
                if held > 4 * _LARGEST_PACKET:
                    self._forget(key)
                return None
            whole += piece[len(whole) - start :]
        length = self._lengths[key]
        self._forget(key)
        return bytes(whole[:length])

    def _forget(self, key: bytes) -> None:
        for table in (self._pieces, self._lengths, self._held):
            table.pop(key, None)
