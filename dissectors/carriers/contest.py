"""A stream whose start is missing may be bare frames or WebSocket, and either can hold look-alikes of the other.

So both layers get its bytes, and the first to find a frame that it trusts keeps the connection.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dissectors.carriers.decryption.lock import Lock, Reason
from dissectors.carriers.framing import Framer
from dissectors.carriers.http import END_OF_HEAD, OPENING
from dissectors.carriers.stream import Ending, Loss, Receiver
from dissectors.carriers.websocket.connection import WebSocket
from dissectors.carriers.websocket.frames import is_compressed_message
from dissectors.protocol.catalogue import MAGIC
from dissectors.rules import capture

if TYPE_CHECKING:
    from dissectors.carriers.detect import Detector

_NO_HISTORY = Reason(
    "no compressed message inflates to NNRP by itself, and they can refer back to before the capture",
    "capture from before the client connects",
    capture.UNSUPPORTED,
)


class Contest:
    def __init__(self, detector: "Detector") -> None:
        self.detector, self.context, self.conn = detector, detector.context, detector.conn
        self.framers = Framer(self.context, self.conn, 0), Framer(self.context, self.conn, 1)
        self.socket = WebSocket(self.context, self.conn, self._verdict)
        self.socket.seems_compressed = detector.seems_compressed
        self.sides = _Both(self, 0), _Both(self, 1)
        self.open_sides = 2
        self.compressed_messages = 0

    def offer(self, side: int, deliver: Callable[[Receiver], None]) -> None:
        if self.socket.is_nnrp is not False:
            deliver(self.socket.sides[side])
        if not self.socket.is_nnrp:
            deliver(self.framers[side])
            if self.conn.is_nnrp:
                self.socket.decide(False)
                self.detector.attach(self.framers)
            elif not self.open_sides:
                self._give_up()

    def _give_up(self) -> None:
        if self.compressed_messages > 1:
            Lock(self.context, self.conn, "WebSocket", lambda: self.detector.attach(None)).give_up(_NO_HISTORY)
        else:
            self.detector.dismiss("other")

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
            if OPENING.match(chunk) and (head := END_OF_HEAD.search(chunk)):
                chunk = chunk[head.end() :]  # the half of an upgrade whose other half was lost
        self.at_start = False
        if chunk:
            self.contest.compressed_messages += is_compressed_message(chunk)
            self.contest.offer(self.side, lambda receiver: receiver.data(chunk))

    def gap(self, size: int | None, loss: Loss) -> None:
        self.at_start = False
        self.contest.offer(self.side, lambda receiver: receiver.gap(size, loss))

    def end(self, ending: Ending) -> None:
        self.contest.open_sides -= 1
        self.contest.offer(self.side, lambda receiver: receiver.end(ending))
