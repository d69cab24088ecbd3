"""TLS secrets in the NSS key log format (RFC 9850), by the client random of their handshake."""

import re
from collections import OrderedDict
from collections.abc import Callable

from dissectors import limits

# A line may start with a byte order mark or indentation. A half-written secret has the wrong length, and no match.
_LINE = rb"(?im)^[^\w#\n]*(\w+)[ \t]+([0-9a-f]{64})[ \t]+([0-9a-f]{96}|[0-9a-f]{64})\b"


class KeyLog:
    """Holds what it is given. A subclass can follow a file by overriding `refresh` and `wait_for`."""

    def __init__(self) -> None:
        self.name: str | None = None  # of the file that is followed
        self.revision = 0
        self.on_added: Callable[[], None] | None = None
        self._handshakes: OrderedDict[bytes, dict[str, bytes]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._handshakes)

    def __bool__(self) -> bool:
        return True

    def add(self, text: bytes) -> None:
        self.learn(text)
        if self.on_added:
            self.on_added()

    def learn(self, text: bytes) -> None:
        self.revision += 1
        # The format is ASCII, so without its zero bytes UTF-16 is too.
        for match in re.finditer(_LINE, text.replace(b"\0", b"").replace(b"\r", b"\n")):
            label, random, secret = (word.decode() for word in match.groups())
            secrets, label = self._handshakes.setdefault(bytes.fromhex(random), {}), label.upper()
            if not secrets.get(label, b"").startswith(value := bytes.fromhex(secret)):
                secrets[label] = value
            if len(self._handshakes) > limits.KEY_LOG_HANDSHAKES:
                self._handshakes.popitem(last=False)

    def knows(self, client_random: bytes) -> bool:
        return client_random in self._handshakes

    def secret(self, client_random: bytes, label: str, size: int | None = None) -> bytes | None:
        """A secret of another size than the cipher's is taken for a line that is still being written."""
        for last_try in (False, True):
            secret = self._handshakes.get(client_random, {}).get(label)
            if secret and size in (None, len(secret)):
                return secret
            if last_try or not self.refresh():
                break
        return None

    def refresh(self) -> bool:
        """Takes in what has been logged since the last call, and says whether there was anything."""
        return False

    def is_live(self, packet_time: int | None) -> bool:
        """Whether a packet of this time has only just been captured."""
        return False

    def wait_for(self, found: Callable[[], bool], since: int | None) -> None:
        """Gives a program that has just sent a packet, at time `since`, a moment to log its secret."""
