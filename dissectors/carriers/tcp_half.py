"""One direction of a TCP connection: puts its segments in order, each byte once."""

from heapq import heappop, heappush
from typing import TYPE_CHECKING, NamedTuple

from dissectors.carriers.context import Context, Stamp
from dissectors.carriers.stream import IGNORE, Ending, Loss, Receiver

if TYPE_CHECKING:
    from dissectors.carriers.tcp_flow import Flow

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
SEQ_MASK, HALF_RANGE = 0xFFFFFFFF, 0x80000000
_COST_OF_HOLDING = 600  # bytes of memory per segment, so that tiny segments count for something


class Segment(NamedTuple):
    seq: int
    ack: int
    flags: int
    payload: bytes
    cut: int  # bytes that followed the payload on the wire
    stamp: Stamp


class Half:
    __slots__ = (
        "acked", "deferred", "ended", "flow", "held", "held_bytes", "isn", "next", "peer", "receiver", "side",
        "smooth", "started",
    )  # fmt: skip
    peer: "Half"

    def __init__(self, flow: "Flow", side: int) -> None:
        self.flow, self.side = flow, side
        self.receiver: Receiver = IGNORE
        self.isn: int | None = None
        self.started = False
        self.next = 0  # the sequence number to deliver next; it never wraps
        self.acked: int | None = None  # how far this stream is known to have come
        self.held: list[tuple[int, int, Segment]] = []  # a heap of what lies behind a hole
        self.held_bytes = 0
        self.deferred: list[Segment] = []  # they answer bytes of the peer's that have not been seen yet
        self.ended = False
        self.smooth = False  # nothing is pending, so an in-order segment can go straight through

    def start(self, seq: int) -> None:
        self.started, self.next = True, seq

    def distance(self, seq: int) -> int:
        """How far `seq` lies ahead of the next byte; negative if behind."""
        return ((seq - self.next + HALF_RANGE) & SEQ_MASK) - HALF_RANGE

    def lacks(self, seq: int | None) -> bool:
        """Whether bytes before `seq` are still unseen. A single one is taken for a FIN."""
        return seq is not None and self.started and not self.ended and self.distance(seq) > 1

    def receive(self, segment: Segment, context: Context, floor: int) -> None:
        ahead = self.distance(segment.seq)
        if ahead > 0:
            heappush(self.held, (self.next + ahead, segment.stamp[2], segment))
            self.held_bytes += len(segment.payload) + _COST_OF_HOLDING
            return
        context.time, context.packet, context.order = *segment.stamp[:2], max(segment.stamp[2], floor)
        self._deliver(segment, -ahead)
        self._deliver_held(context)

    def skip_to(self, position: int, context: Context) -> None:
        """Gives up on the bytes before `position`. The context's stamp is that of the first sign of the loss."""
        size, self.next = position - self.next, position
        self.receiver.gap(size, Loss.MISSED)
        self._deliver_held(context)

    def finish(self, ending: Ending) -> None:
        if not self.ended:
            self.ended = True
            self.receiver.end(ending)

    def _deliver_held(self, context: Context) -> None:
        while self.held and self.held[0][0] <= self.next:
            position, order, segment = heappop(self.held)
            self.held_bytes -= len(segment.payload) + _COST_OF_HOLDING
            # A frame is complete only with the latest of the packets that it took.
            if order >= context.order:
                context.restore(segment.stamp)
            self._deliver(segment, self.next - position)

    def _deliver(self, segment: Segment, already_seen: int) -> None:
        if self.ended:
            return
        if fresh := segment.payload[already_seen:]:
            self.next += len(fresh)
            self.receiver.data(fresh)
        length = len(segment.payload) + segment.cut
        if (cut := min(segment.cut, length - already_seen)) > 0:
            self.next += cut
            self.receiver.gap(cut, Loss.CUT)
        if segment.flags & FIN and already_seen <= length:
            self.next += 1
            self.finish(Ending.CLOSED)
