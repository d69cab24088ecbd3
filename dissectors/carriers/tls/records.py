"""Cuts one direction of a TLS connection into records, and finds the next one after a loss."""

import re
from functools import partial
from typing import TYPE_CHECKING

from dissectors.carriers.decryption.lock import Lock
from dissectors.carriers.stream import Ending, Loss
from dissectors.carriers.tls.keys import HANDSHAKE, HEADER_SIZE

if TYPE_CHECKING:
    from dissectors.carriers.tls.direction import Direction

_HEADER = re.compile(rb"[\x14-\x18]\x03[\x00-\x04][\x00-\x48]")
# No look-alike gets further than this search: it would not decrypt.
_DATA_HEADER = re.compile(rb"\x17\x03\x03[\x00-\x48]")


class Records:
    def __init__(self, direction: "Direction", lock: Lock) -> None:
        self.direction, self.lock = direction, lock
        self._pieces: list[bytes] = []
        self._need = 0  # bytes until the header, or the record, is whole
        self._skip = 0  # what is left of a record that has a hole
        self._hunting = False

    def data(self, chunk: bytes) -> None:
        if self._need > len(chunk):
            self._need -= len(chunk)
            self._pieces.append(chunk)
            return
        if self._pieces:
            chunk, self._pieces, self._need = b"".join([*self._pieces, chunk]), [], 0
        direction, lock, size = self.direction, self.lock, len(chunk)
        at, self._skip = self._skip, max(0, self._skip - size)
        while size - at >= HEADER_SIZE and not lock.closed:
            if self._hunting or not _HEADER.match(chunk, at):
                at = self._hunt(chunk, at)
                continue
            start = at + HEADER_SIZE
            end = start + (chunk[at + 3] << 8 | chunk[at + 4])
            if end > size:
                self._need = end - size
                break
            header, sealed, at = chunk[at:start], chunk[start:end], end
            if lock.queue or not direction.record(header, sealed):
                lock.run(partial(direction.record, header, sealed), len(sealed))
        if at < size and not lock.closed:
            self._pieces = [chunk[at:]]

    def gap(self, size: int | None, loss: Loss) -> None:
        if loss is Loss.LATE and not size:
            return
        arrived, left = b"".join(self._pieces), self._need or self._skip
        if arrived[:1] == bytes([HANDSHAKE]):
            self.lock.run(partial(self.direction.unfinished_handshake, arrived[HEADER_SIZE:]), len(arrived))
        if self._need:
            self._lose(len(arrived) + self._need, loss, records=1)
            arrived = b""
        self._pieces, self._need, self._skip = [], 0, max(0, left - (size or left))
        if size is None or size > left:
            self._lose(size and size - left + len(arrived), loss)
            self._hunting = True

    def end(self, ending: Ending) -> None:
        self.lock.run(partial(self.direction.end, ending, bool(self._pieces) and not self._hunting))
        self.direction.tls.transport_ended(self.direction.side)

    def _hunt(self, chunk: bytes, at: int) -> int:
        match = _DATA_HEADER.search(chunk, at)
        found = match.start() if match else len(chunk) - HEADER_SIZE + 1
        if found > at:
            self._lose(found - at, Loss.MISSED)
        self._hunting = not match
        return found

    def _lose(self, size: int | None, loss: Loss, records: int | None = None) -> None:
        self.lock.run(partial(self.direction.lose, size, loss, records))
