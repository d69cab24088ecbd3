"""One leg of a relayed connection, on any carrier: what it yields and what it takes."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from dissectors.findings import Rule

MAIN = 0  # the only stream of every carrier but QUIC, and QUIC's control stream
DATAGRAM = -1


class Data(NamedTuple):
    """Some bytes of a stream, a whole WebSocket message, or a datagram."""

    stream: int
    data: bytes
    text: bool = False
    fragments: tuple[int, ...] = ()  # the sizes of a WebSocket message's frames, if it had several


class End(NamedTuple):
    """The sender has no more for this stream."""

    stream: int
    reset_code: int | None = None


class Signal(NamedTuple):
    """What means something only to a link of the same carrier, such as a WebSocket ping."""

    value: object
    hangs_up: bool = False
    remark: str = ""  # what the user should hear of it


Piece = Data | End | Signal


class Closed(OSError):
    """The peer ended both directions at once, and in good order. Any other OSError is a reset."""


class Refused(OSError):
    """The relay cannot go on with this connection, for a reason that the user should hear."""


class BadMessage(Refused):
    """It cannot be forwarded, so only the finding tells of it."""

    def __init__(self, rule: Rule, message: str) -> None:
        super().__init__(message)
        self.finding = rule.finding(message)


class Link(Protocol):
    protocol: str | None  # agreed by ALPN

    def pieces(self) -> AsyncIterator[Piece]:
        """Reads only as fast as it is iterated, which is the back-pressure."""

    async def send(self, piece: Piece) -> None:
        """Returns once there is room for more."""

    async def close(self, *, reset: bool) -> None: ...
