"""One direction of a TCP connection: puts its segments in order, each byte once."""

from heapq import heappop, heappush
from typing import TYPE_CHECKING, NamedTuple

from dissectors.carriers.context import NO_STAMP, RECORD_COST, Context, Stamp
from dissectors.carriers.stream import IGNORE, Ending, Loss, Receiver
from dissectors.protocol.catalogue import MAGIC

if TYPE_CHECKING:
    from dissectors.carriers.tcp.flow import Flow

FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
SEQ_MASK, HALF_RANGE = 0xFFFFFFFF, 0x80000000


class Segment(NamedTuple):
    seq: int
    ack: int
    flags: int
    payload: bytes
    cut: int  # bytes that followed the payload on the wire
    stamp: Stamp

    @property
    def cost(self) -> int:
        """The memory that it takes, now or once it is cut into frames, which happens to all that a hole held back."""
        return len(self.payload) + RECORD_COST * max(1, self.payload.count(MAGIC))


class Half:
    __slots__ = (
        "acked", "ended", "flow", "held", "held_bytes", "isn", "key", "latest", "next", "peer", "receiver", "side",
        "smooth", "started",
    )  # fmt: skip
    peer: "Half"

    def __init__(self, flow: "Flow", side: int, key: bytes) -> None:
        self.flow, self.side, self.key = flow, side, key
        self.receiver: Receiver = IGNORE
        self.isn: int | None = None
        self.started = False
        self.next = 0  # the sequence number to deliver next; it never wraps
        self.acked: int | None = None  # how far this stream is known to have come
        self.held: list[tuple[int, float, Segment]] = []  # a heap of what has not been delivered, by position
        self.held_bytes = 0
        self.latest = NO_STAMP  # the last to arrive of the packets that have been delivered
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

    def hold(self, segment: Segment) -> None:
        heappush(self.held, (self.next + self.distance(segment.seq), segment.stamp[2], segment))
        self.held_bytes += segment.cost

    def due(self) -> Segment | None:
        """The segment that continues the stream, if it is here."""
        while self.held and (self.held[0][0] <= self.next or self.ended):
            position, _, segment = self.held[0]
            if position + len(segment.payload) + segment.cut + (segment.flags & FIN) > self.next and not self.ended:
                return segment
            self._pop()
        return None

    def deliver(self, context: Context, order: float) -> None:
        """Passes on what is new in the segment that is due."""
        position, arrival, segment = self._pop()
        # A frame is complete only with the latest of the packets that it took.
        if arrival > self.latest[2]:
            self.latest = segment.stamp
        context.restore((*self.latest[:2], order))
        end = position + len(segment.payload) + segment.cut
        if fresh := segment.payload[self.next - position :]:
            self.next += len(fresh)
            self.receiver.data(fresh)
        if self.next < end:
            self.skip_to(end, Loss.CUT)
        if segment.flags & FIN:
            self.next += 1
            self.finish(Ending.CLOSED)

    def skip_to(self, position: int, loss: Loss) -> None:
        size, self.next = position - self.next, position
        self.receiver.gap(size, loss)

    def finish(self, ending: Ending) -> None:
        if not self.ended:
            self.ended = True
            self.receiver.end(ending)

    def _pop(self) -> tuple[int, float, Segment]:
        entry = heappop(self.held)
        self.held_bytes -= entry[2].cost
        return entry
