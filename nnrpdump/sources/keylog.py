"""Key log files, followed as they grow."""

import os
import stat
import time
from collections.abc import Callable

from dissectors import limits, text
from dissectors.carriers.decryption.keylog import KeyLog
from nnrpdump.errors import Error

_LONGEST_LINE = 1024  # in any encoding
_POLL_SECONDS = 0.02
_LIVE_WITHIN_NS = 10 * 10**9


class KeyLogFile(KeyLog):
    def __init__(self, path: str | None) -> None:
        super().__init__()
        self.name = path
        self._state: tuple[int, int, int] | None = None
        self._offset = 0
        self._tail = b""  # the last bytes read, which can be an unfinished line

    def load(self, path: str) -> None:
        """Reads a file that the user named, which can be a pipe."""
        try:
            with open(path, "rb") as file:
                data = file.read(limits.KEY_LOG_BYTES + 1)
        except OSError as error:
            raise Error(f"cannot read the key log {text.printable(path)}: {error.strerror}") from None
        if len(data) > limits.KEY_LOG_BYTES:
            limit = text.size(limits.KEY_LOG_BYTES)
            raise Error(f"the key log {text.printable(path)} is larger than {limit}; keep only its recent lines")
        self._take(data, 0)

    def refresh(self) -> bool:
        if not self.name:
            return False
        try:
            status = os.stat(self.name)
            state = status.st_ino, status.st_size, status.st_mtime_ns
            if state == self._state or not stat.S_ISREG(status.st_mode):
                return False
            with open(self.name, "rb") as file:
                start = file.seek(self._offset - len(self._tail))
                was_replaced = file.read(len(self._tail)) != self._tail
                start = file.seek(max(0 if was_replaced else start, status.st_size - limits.KEY_LOG_BYTES))
                self._take(file.read(limits.KEY_LOG_BYTES), start)
        except OSError:
            return False  # the program that writes it may not have started yet
        self._state = state
        return True

    def is_live(self, packet_time: int | None) -> bool:
        return packet_time is not None and abs(time.time_ns() - packet_time) < _LIVE_WITHIN_NS

    def wait_for(self, found: Callable[[], bool], since: int | None) -> None:
        while self.name and since and 0 <= time.time_ns() - since < limits.KEY_PATIENCE_NS and not found():
            time.sleep(_POLL_SECONDS)

    def _take(self, data: bytes, start: int) -> None:
        self.learn(data)
        self._offset, self._tail = start + len(data), data[-_LONGEST_LINE:]


def load_keys(path: str | None) -> KeyLog:
    """With no path, $SSLKEYLOGFILE, which is not opened until a secret is needed, and need not exist."""
    keys = KeyLogFile(path or os.environ.get("SSLKEYLOGFILE") or None)
    if path:
        keys.load(path)
    return keys
