"""A stream whose start is missing may be bare frames or WebSocket, and either can hold look-alikes of the other.

So both layers get its bytes, and the first to find a frame that it trusts keeps the connection.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dissectors.carriers.framing import Framer
from dissectors.carriers.stream import Ending, Loss, Receiver
from dissectors.carriers.websocket import WebSocket
from dissectors.protocol.catalogue import MAGIC

if TYPE_CHECKING:
    from dissectors.carriers.detect import Detector


class Contest:
    def __init__(self, detector: "Detector") -> None:
        self.detector, self.context, self.conn = detector, detector.context, detector.conn
        self.framers = Framer(self.context, self.conn, 0), Framer(self.context, self.conn, 1)
        self.socket = WebSocket(self.context, self.conn, self._verdict)
        self.socket.seems_compressed = detector.seems_compressed
        self.sides = _Both(self, 0), _Both(self, 1)
        self.open_sides = 2

    def offer(self, side: int, deliver: Callable[[Receiver], None]) -> None:
        if self.socket.is_nnrp is not False:
            deliver(self.socket.sides[side])
        if not self.socket.is_nnrp:
            deliver(self.framers[side])
            if self.conn.is_nnrp:
                self.socket.decide(False)
                self.detector.attach(self.framers)
            elif not self.open_sides:
                self.detector.dismiss("compressed WebSocket-like" if self.socket.seems_compressed else "other")

    def _verdict(self, is_websocket: bool) -> None:
        if is_websocket:
            for framer in self.framers:
                self.context.done(framer)
            self.detector.attach(self.socket.sides)


class _Both:
    def __init__(self, contest: Contest, side: int) -> None:
        self.contest, self.side = contest, side
        self.at_start = True

    def data(self, chunk: bytes) -> None:
        if self.at_start and chunk.startswith(MAGIC[: len(chunk)]):
            self.contest.context.claim(self.contest.conn)  # this direction lost nothing, and needs no search
            self.contest.socket.decide(False)
        elif self.at_start:
            self.gap(None, Loss.LATE)
        self.at_start = False
        self.contest.offer(self.side, lambda receiver: receiver.data(chunk))

    def gap(self, size: int | None, loss: Loss) -> None:
        self.at_start = False
        self.contest.offer(self.side, lambda receiver: receiver.gap(size, loss))

    def end(self, ending: Ending) -> None:
        self.contest.open_sides -= 1
        self.contest.offer(self.side, lambda receiver: receiver.end(ending))
