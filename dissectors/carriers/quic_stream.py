"""One direction of a QUIC stream: puts its pieces in order, each byte once."""

from heapq import heappop, heappush

from dissectors.carriers.context import Context, Stamp
from dissectors.carriers.stream import Loss, Receiver

_COST_OF_HOLDING = 400


class Stream:
    def __init__(self, context: Context, receiver: Receiver) -> None:
        self.context, self.receiver = context, receiver
        self.next = 0
        self.held: list[tuple[int, int, bytes, Stamp]] = []  # a heap of what lies behind a hole
        self.held_bytes = 0
        self.final_size: int | None = None
        self.was_reset = False
        self.last_packet = -1  # the highest packet number that carried a part of it
        self.floor = 0  # nothing may be ordered before what has been delivered

    def receive(self, offset: int, data: bytes) -> None:
        context = self.context
        if offset > self.next:
            heappush(self.held, (offset, context.order, data, context.stamp()))
            self.held_bytes += len(data) + _COST_OF_HOLDING
        elif offset == self.next and not self.held and context.order >= self.floor:
            self.floor = context.order
            if data:
                self.next += len(data)
                self.receiver.data(data)
        else:
            now = context.stamp()
            self._deliver(offset, data)
            self._deliver_held()
            context.restore(now)

    def skip_holes(self, loss: Loss, latest_order: int | None = None) -> None:
        """Gives up on what is missing. The first gap is ordered no later than `latest_order`."""
        context, now = self.context, self.context.stamp()
        while self.held:
            offset, order, _, stamp = self.held[0]
            order = order if latest_order is None else min(order, latest_order)
            context.restore((stamp[0], stamp[1], max(order, self.floor)))
            size, self.next = offset - self.next, offset
            self.receiver.gap(size, loss)
            self._deliver_held()
        context.restore(now)

    def _deliver_held(self) -> None:
        while self.held and self.held[0][0] <= self.next:
            offset, order, data, stamp = heappop(self.held)
            self.held_bytes -= len(data) + _COST_OF_HOLDING
            # A frame is complete only with the latest of the packets that it took.
            if order >= self.context.order and (stamp[1] or 0) >= (self.context.packet or 0):
                self.context.restore(stamp)
            self._deliver(offset, data)

    def _deliver(self, offset: int, data: bytes) -> None:
        if fresh := data[self.next - offset :]:
            self.context.order = self.floor = max(self.context.order, self.floor)
            self.next += len(fresh)
            self.receiver.data(fresh)
