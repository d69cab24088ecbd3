"""What one peer of a QUIC connection has sent: its streams, and which of its packets the capture lacks.

A hole in a stream is most often a packet that the network lost, and its data comes again. Only when the other peer
acknowledges a packet that was never seen is it the capture's loss. Such a packet can also have held a whole stream,
or the last bytes of one, which leaves no hole to see.
"""

from aioquic.quic.rangeset import RangeSet

from dissectors import limits, text
from dissectors.carriers.context import Stamp
from dissectors.carriers.quic_content import Content
from dissectors.carriers.quic_stream import Stream
from dissectors.carriers.stream import Ending, Loss
from dissectors.findings import Finding
from dissectors.protocol.catalogue import MAGIC
from dissectors.records import EventKind
from dissectors.rules import capture

_RANGES_KEPT = 64


class Load:
    """What all connections hold."""

    def __init__(self) -> None:
        self.streams = 0
        self.held_bytes = 0


class Sender:
    def __init__(self, content: Content, side: int, load: Load) -> None:
        self.content, self.context, self.conn, self.side, self.load = content, content.context, content.conn, side, load
        self.expected = 0  # the packet number after the highest seen
        self.loss = Loss.MISSED
        self.streams: dict[int, Stream] = {}
        self._holding: dict[int, Stream] = {}  # those that wait for bytes
        self._finished = [RangeSet() for _ in range(4)]  # stream numbers, by the id's two type bits
        self._unseen = RangeSet()  # packet numbers below `expected`
        self._lost = RangeSet()  # those that were acknowledged but not seen, and are not yet accounted for
        self._lost_since: Stamp | None = None
        self._accounted = 0  # the packet number from which acknowledgements are news
        self._number = 0  # of the packet in hand
        self._newest_stream = -1  # the packet number with which the highest stream began

    def packet(self, number: int) -> bool:
        """Whether it is new."""
        self._number = number
        if number > self.expected:
            self._unseen.add(self.expected, number)
            if len(self._unseen) > _RANGES_KEPT:
                self._unseen.shift()
            if self.content.lock.handshake.names_nnrp:
                self.conn.one_stream = False  # the missing packet may open a stream
        elif number < self.expected:
            if number not in self._unseen:
                return False
            self._unseen.subtract(number, number + 1)
        self.expected = max(self.expected, number + 1)
        if self._lost_since and number in self._lost:
            # The capture has it after its acknowledgement; it belongs before.
            self._lost.subtract(number, number + 1)
            self.context.order = min(self.context.order, self._lost_since[2] - 1)
            if not len(self._lost):
                self._lost_since = None
                self._review()
        return True

    def acknowledged(self, first: int, last: int) -> None:
        if last < self._accounted or not (last >= self.expected or len(self._unseen)) or not self.conn.heard[self.side]:
            return
        first = max(first, self._accounted)
        for unseen in (*self._unseen, range(self.expected, last + 1)):
            start, stop = max(first, unseen.start), min(last + 1, unseen.stop)
            if start < stop and len(self._lost) < _RANGES_KEPT:
                self._lost.add(start, stop)
                self._lost_since = self._lost_since or self.context.stamp()
                self.context.wait(self)

    def stream(self, stream_id: int, offset: int, data: bytes, fin: bool) -> None:
        stream = self.streams.get(stream_id) or self._open(stream_id)
        if stream is None:
            return
        if self._number > stream.last_packet:
            stream.last_packet = self._number
        held = stream.held_bytes
        stream.receive(offset, data)
        if fin:
            stream.final_size = offset + len(data)
        if held or stream.held_bytes or stream.final_size is not None:
            self.load.held_bytes += stream.held_bytes - held
            self._advance(stream_id, stream)
            if self.load.held_bytes > limits.HELD_BYTES and stream.held:
                self._limit(
                    f"more than {text.size(limits.HELD_BYTES)} waits behind holes; gave up on this connection's"
                )
                self._skip_holes()

    def reset(self, stream_id: int, code: int, final_size: int) -> None:
        stream = self.streams.get(stream_id) or self._open(stream_id)
        if stream and not stream.was_reset:
            stream.was_reset, stream.final_size = True, final_size
            self._event("carrier", f"reset QUIC stream {stream_id} with error 0x{code:x}")
            self._advance(stream_id, stream)

    def datagram(self, data: bytes) -> None:
        """Datagrams can also carry an application's own bytes, which are no fault."""
        if data.startswith(MAGIC):
            self.conn.one_stream = False
            receiver = self.content.receiver(self.side)
            receiver.data(data)
            receiver.end(Ending.CLOSED)

    def expire(self) -> None:
        """A hole that nothing shows to be the capture's stays open for a resend."""
        if self._lost_since or not self.conn.heard[1 - self.side]:
            self._account_for_losses()
        for stream_id, stream in list(self._holding.items()):
            if stream.was_reset:
                self._end(stream_id, Ending.RESET)

    def finish(self, ending: Ending) -> None:
        self._account_for_losses()
        for stream_id, stream in list(self.streams.items()):
            self._end(stream_id, Ending.RESET if stream.was_reset else ending)
        self.context.done(self)

    def _account_for_losses(self) -> None:
        since, lost = self._lost_since, self._lost
        has_holes = any(stream.held for stream in self._holding.values())
        is_harmless = since is None or self._has_carried_on(lost.stop)
        self._skip_holes()
        self._lost_since, self._lost = None, RangeSet()
        if since is None:
            return
        self._accounted = lost.stop
        if not (is_harmless or has_holes):
            count = text.plural(sum(each.stop - each.start for each in lost), "QUIC packet")
            lacks, rule = ("cuts short", capture.CUT) if self.loss is Loss.CUT else ("lacks", capture.GAP)
            finding = rule.finding(f"the capture {lacks} {count} that the peer acknowledged; frames may be missing")
            now = self.context.stamp()
            self.context.restore((since[0], since[1], since[2] - 1))
            self._event("cut" if self.loss is Loss.CUT else "gap", f"{count} missing", finding)
            self.context.restore(now)

    def _has_carried_on(self, number: int) -> bool:
        """Whether every stream that earlier packets could have fed has been heard from since."""
        if not self.conn.one_stream and (self._newest_stream < number or any(len(each) > 1 for each in self._finished)):
            return False
        has_streams = bool(self.streams) or any(map(len, self._finished))
        return has_streams and all(stream.last_packet >= number for stream in self.streams.values())

    def _skip_holes(self) -> None:
        latest = self._lost_since[2] - 1 if self._lost_since else None
        for stream_id, stream in list(self._holding.items()):
            if not stream.was_reset or self._lost_since:
                self.load.held_bytes -= stream.held_bytes
                stream.skip_holes(self.loss, latest)
                self._advance(stream_id, stream)

    def _open(self, stream_id: int) -> Stream | None:
        if stream_id >> 2 in self._finished[stream_id & 3]:
            return None
        if self.load.streams >= limits.QUIC_OPEN_STREAMS and self.streams:
            self._limit(f"more than {limits.QUIC_OPEN_STREAMS:,} QUIC streams are open; stopped following the oldest")
            for oldest in list(self.streams)[-(-len(self.streams) // 10) :: -1]:
                if oldest or len(self.streams) == 1:
                    self._end(oldest, Ending.STOPPED)
        if stream_id:
            self.conn.one_stream = False
        self._newest_stream = self._number
        self.load.streams += 1
        stream = self.streams[stream_id] = Stream(self.context, self.content.receiver(self.side))
        return stream

    def _advance(self, stream_id: int, stream: Stream) -> None:
        if stream.final_size is not None and stream.next >= stream.final_size:
            self._end(stream_id, Ending.RESET if stream.was_reset else Ending.CLOSED)
        elif stream.held or stream.was_reset:
            if stream_id not in self._holding:
                self._holding[stream_id] = stream
                self.context.wait(self)
        elif self._holding.pop(stream_id, None):
            self._review()

    def _end(self, stream_id: int, ending: Ending) -> None:
        stream, finished = self.streams.pop(stream_id), self._finished[stream_id & 3]
        self.load.streams -= 1
        self.load.held_bytes -= stream.held_bytes
        finished.add(stream_id >> 2)
        if len(finished) > _RANGES_KEPT:
            finished.add(finished[0].start, finished[1].stop)
        if stream.final_size != stream.next:
            # Its last bytes may have been in a missing packet, which is no fault of the sender's.
            if stream.last_packet < self._accounted:
                ending = Ending.STOPPED
            elif ending is Ending.CLOSED and len(self._unseen) and stream.last_packet < self._unseen.stop:
                ending = Ending.INPUT
        now = self.context.stamp()
        self.context.order = max(self.context.order, stream.floor)
        stream.receiver.end(ending)
        self.context.restore(now)
        if self._holding.pop(stream_id, None):
            self._review()

    def _review(self) -> None:
        if not (self._holding or self._lost_since):
            self.context.done(self)

    def _limit(self, message: str) -> None:
        self._event("limit", "too much QUIC data pending", capture.LIMIT.finding(message))

    def _event(self, kind: EventKind, line: str, *findings: Finding) -> None:
        self.content.if_nnrp(lambda: self.context.event(kind, self.conn, self.side, line, *findings))
