"""One direction of a QUIC stream: puts its pieces in order, each byte once."""

from heapq import heappop, heappush
from typing import NamedTuple

from dissectors.carriers.context import Context, Stamp
from dissectors.carriers.stream import Loss, Receiver

_COST_OF_HOLDING = 400


class Piece(NamedTuple):
    offset: int
    packet_number: int
    order: float
    data: bytes
    stamp: Stamp


class Stream:
    def __init__(self, context: Context, receiver: Receiver) -> None:
        self.context, self.receiver = context, receiver
        self.next = 0
        self.held: list[Piece] = []  # a heap of what lies behind a hole
        self.held_bytes = 0
        self.final_size: int | None = None
        self.was_reset = False
        self.last_packet = -1  # the highest packet number among the pieces that have been delivered
        self.floor: float = 0  # nothing may be ordered before what has been delivered

    def receive(self, offset: int, data: bytes, packet_number: int = 0) -> None:
        context = self.context
        if offset > self.next:
            heappush(self.held, Piece(offset, packet_number, context.order, data, context.stamp()))
            self.held_bytes += len(data) + _COST_OF_HOLDING
        elif offset == self.next and data and not self.held and context.order >= self.floor:
            self.floor, self.last_packet = context.order, max(self.last_packet, packet_number)
            self.next += len(data)
            self.receiver.data(data)
        else:
            now = context.stamp()
            self._deliver(offset, data, packet_number)
            self._deliver_held()
            context.restore(now)

    def skip_hole(self, loss: Loss, evidence: Stamp | None) -> None:
        """Gives up on the first hole. `evidence` is a sign of the loss that can be earlier than what lies behind it."""
        context, now, behind = self.context, self.context.stamp(), self.held[0]
        time, packet, order = evidence if evidence and evidence[2] < behind.order else behind.stamp
        context.restore((time, packet, max(order, self.floor)))
        size, self.next = behind.offset - self.next, behind.offset
        self.receiver.gap(size, loss)
        self._deliver_held()
        context.restore(now)

    def _deliver_held(self) -> None:
        while self.held and self.held[0].offset <= self.next:
            piece = heappop(self.held)
            self.held_bytes -= len(piece.data) + _COST_OF_HOLDING
            # A frame is complete only with the latest of the packets that it took.
            if piece.order >= self.context.order and (piece.stamp[1] or 0) >= (self.context.packet or 0):
                self.context.restore(piece.stamp)
            self._deliver(piece.offset, piece.data, piece.packet_number)

    def _deliver(self, offset: int, data: bytes, packet_number: int) -> None:
        if fresh := data[self.next - offset :]:
            self.context.order = self.floor = max(self.context.order, self.floor)
            self.last_packet = max(self.last_packet, packet_number)
            self.next += len(fresh)
            self.receiver.data(fresh)
