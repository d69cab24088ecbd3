"""Tells by its bytes, on any port, what a stream carries, and hands it to that layer."""

import re
from collections.abc import Callable
from typing import NamedTuple

from dissectors.carriers.context import Context
from dissectors.carriers.framing import framers
from dissectors.carriers.stream import Attach, Ending, Loss, Pair
from dissectors.protocol.catalogue import BY_LEAD, HEADER_SIZE, MAGIC, SIGNATURE, VERSION_MAJOR, WIRE_FORMAT
from dissectors.records import Connection

_ENOUGH_TO_TELL = 8
_KEPT_WHILE_SEARCHING = 32  # so that a mark split between two chunks is found
_KEPT_FOR_THE_PEERS_ANSWER = 4096
_KNOWN_STRANGERS = {
    "HTTP": re.compile(rb"(GET|HEAD|POST|PUT|DELETE|OPTIONS|PATCH|CONNECT|PRI) |HTTP/1"),
    "SSH": re.compile(rb"SSH-\d"),
}


class Carrier(NamedTuple):
    opens: Callable[[bytes], bool]  # given at least a stream's first eight bytes
    appears_in: Callable[[bytes], bool]  # given bytes from anywhere in a stream
    start: Callable[[Context, Connection, Attach], Pair]


def opens_nnrp(first: bytes) -> bool:
    """One wrong byte after the magic is a peer's fault, and worth showing. Text that starts `NNRP` has three."""
    right = (first[4] == VERSION_MAJOR) + (first[5] == WIRE_FORMAT) + (first[7] == HEADER_SIZE)
    return first.startswith(MAGIC) and right >= 2


def _shows_nnrp(data: bytes) -> bool:
    at = data.find(SIGNATURE)
    while at >= 0 and data[at : at + 8] not in BY_LEAD:
        at = data.find(SIGNATURE, at + 1)
    return at >= 0


NNRP = Carrier(opens_nnrp, _shows_nnrp, lambda context, conn, attach: framers(context, conn))
CARRIERS = (NNRP,)


class _Side:
    """One direction's early bytes."""

    __slots__ = ("detector", "early", "ending", "loss", "missing", "unrecognised")

    def __init__(self, detector: "Detector") -> None:
        self.detector = detector
        self.early = b""
        self.loss: Loss | None = None
        self.missing = 0  # bytes before `early`, lost or searched in vain
        self.ending: Ending | None = None
        self.unrecognised = False

    def data(self, chunk: bytes) -> None:
        self.early += chunk
        self.detector.consider(self)

    def gap(self, size: int | None, loss: Loss) -> None:
        self.missing += len(self.early) + (size or 0)
        self.early = b""
        if self.loss in (None, Loss.LATE):
            self.loss = loss

    def end(self, ending: Ending) -> None:
        self.ending = ending
        self.detector.consider_end()


class Detector:
    def __init__(self, context: Context, conn: Connection, attach: Attach, *, insist: bool = False) -> None:
        self.context, self.conn, self.attach = context, conn, attach
        self.insist = insist  # the user says that this is NNRP, however it starts
        self.sides = _Side(self), _Side(self)

    def consider(self, side: _Side) -> None:
        if len(side.early) < _ENOUGH_TO_TELL:
            return
        at_start = side.loss is None or (side.loss is Loss.LATE and not side.missing)
        if at_start and not side.unrecognised and self._recognise(side):
            return
        if side.loss is None and self.insist:
            self._hand_over(NNRP)
            return
        if side.loss is None:
            # The peer may still answer in NNRP, which would make these bytes a fault to show.
            side.unrecognised = True
            if all(each.unrecognised for each in self.sides) or len(side.early) > _KEPT_FOR_THE_PEERS_ANSWER:
                self._dismiss("other")
            return
        for carrier in CARRIERS:
            if carrier.appears_in(side.early):
                self._hand_over(carrier)
                return
        side.missing += max(0, len(side.early) - _KEPT_WHILE_SEARCHING)
        side.early = side.early[-_KEPT_WHILE_SEARCHING:]

    def consider_end(self) -> None:
        if all(side.ending for side in self.sides):
            if self.insist and any(side.early or side.missing for side in self.sides):
                self._hand_over(NNRP)
            elif any(side.loss is Loss.CUT for side in self.sides):
                self._dismiss("cut-off")
            else:
                self._dismiss("other" if any(side.early or side.missing for side in self.sides) else "empty")

    def _recognise(self, side: _Side) -> bool:
        for carrier in CARRIERS:
            if carrier.opens(side.early):
                if carrier is NNRP and side.loss is None:
                    self.context.claim(self.conn)
                self._hand_over(carrier)
                return True
        for name, pattern in _KNOWN_STRANGERS.items():
            if pattern.match(side.early) and not self.insist:
                self._dismiss(name)
                return True
        return False

    def _hand_over(self, carrier: Carrier) -> None:
        if carrier is NNRP and self.insist:
            self.context.claim(self.conn)
        receivers = carrier.start(self.context, self.conn, self.attach)
        self.attach(receivers)
        for side, receiver in zip(self.sides, receivers, strict=True):
            if side.loss:
                receiver.gap(side.missing, side.loss)
            if side.early:
                receiver.data(side.early)
            if side.ending:
                receiver.end(side.ending)

    def _dismiss(self, what: str) -> None:
        self.context.others[f"{what} {(self.conn.transport or 'raw').upper()} connection"] += 1
        self.attach(None)
