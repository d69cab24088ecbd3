"""One TCP connection: its start, its end, and the order between its two directions.

A segment that acknowledges bytes which the capture has not shown yet is deferred until they turn up or are given
up, so that an answer never reaches the rules before its question.
"""

from typing import TYPE_CHECKING

from dissectors.carriers.context import Stamp
from dissectors.carriers.stream import IGNORE, Ending, Loss, Pair
from dissectors.carriers.tcp_half import ACK, FIN, RST, SEQ_MASK, SYN, Half, Segment
from dissectors.records import Connection, Outcome

if TYPE_CHECKING:
    from dissectors.carriers.tcp import Tcp

_EARLY_SEGMENTS = 16  # looked at, when there is no SYN, to find the lowest sequence number
_NEAR = 1 << 24


class Flow:
    __slots__ = (
        "conn", "context", "described", "early", "floor", "halves", "hangup", "keys", "last", "reset_by", "swept",
        "table",
    )  # fmt: skip

    def __init__(self, table: "Tcp", keys: tuple[bytes, bytes], conn: Connection) -> None:
        self.table, self.context, self.keys, self.conn = table, table.context, keys, conn
        first, second = self.halves = Half(self, 0), Half(self, 1)
        first.peer, second.peer = second, first
        self.early: list[tuple[Half, Segment]] | None = []
        self.described = False  # nnrpdump wrote this connection, and its SYN says what the original was like
        self.hangup: tuple[Outcome, int, Stamp] | None = None
        self.reset_by: int | None = None
        self.last: Stamp = self.context.stamp()
        self.floor = 0  # nothing may be ordered before the packet that last filled a hole
        self.swept = -1  # the bytes that had passed when idle connections were last looked for

    @property
    def held_bytes(self) -> int:
        return sum(half.held_bytes for half in self.halves)

    def attach(self, receivers: Pair | None) -> None:
        for half, receiver in zip(self.halves, receivers or (IGNORE, IGNORE), strict=True):
            half.receiver = receiver
        if receivers is None:
            self.table.retire(self, foreign=True)

    def is_restarted_by(self, half: Half, isn: int) -> bool:
        """Whether a SYN belongs to a new connection between the same ports."""
        if self.reset_by is not None:
            return True
        if half.isn is not None:
            return isn != half.isn or self.hangup is not None
        known = [half.next] if half.started else [early.seq for owner, early in self.early or () if owner is half]
        return any((seq - isn) & SEQ_MASK > _NEAR for seq in known)

    def segment(self, half: Half, segment: Segment) -> None:
        self.last = segment.stamp
        if not self.described:
            self.conn.heard[half.side] = True
        if segment.flags & SYN:
            self._synchronise(half, segment)
            segment = segment._replace(seq=segment.seq + 1)
        if self.early is None:
            self._take(half, segment)
        else:
            self.early.append((half, segment))
            if segment.flags & SYN or len(self.early) >= _EARLY_SEGMENTS:
                self._begin()
            elif segment.payload or segment.flags & (FIN | RST):
                self.context.wait(self)
        self.context.restore(segment.stamp)
        self._review()

    def expire(self) -> None:
        if self.reset_by is not None:
            self.close(Ending.INPUT)
            return
        self._settle(final=False)
        self._review()

    def give_up_holes(self) -> None:
        self._settle(final=True)
        self._review()

    def close(self, ending: Ending) -> None:
        """Ends the flow now. `ending` applies to the directions that no FIN or RST has ended."""
        now = self.context.stamp()
        self._settle(final=True)
        when = self.last if self.reset_by is not None else now
        self.context.restore(when)
        for half in self.halves:
            missed_tail = half.lacks(half.acked) and self.conn.heard[half.side] and ending is not Ending.STOPPED
            if missed_tail and half.acked is not None:
                half.skip_to(half.next + half.distance(half.acked), self.context)
            if self.reset_by is None:
                half.finish(ending)
            else:
                half.finish(Ending.RESET if half.side == self.reset_by else Ending.PEER_RESET)
        if self.hangup and (ending is not Ending.STOPPED or self.reset_by is not None):
            self.context.end_connection(self.conn, *self.hangup)
        else:
            self.context.end_connection(self.conn, "stopped" if ending is Ending.STOPPED else "open", None)
        self.context.restore(now)
        self.table.retire(self)

    def _synchronise(self, half: Half, segment: Segment) -> None:
        if half.isn is None and not half.started:
            half.isn = segment.seq
            half.start(segment.seq + 1)
            answers = bool(segment.flags & ACK)
            if answers and not half.peer.started:
                half.peer.start(segment.ack)
            if self.early is not None and not self.described:
                self.conn.start_seen = True
                self.conn.set_client(half.peer.side if answers else half.side)

    def _begin(self) -> None:
        early, self.early = self.early or [], None
        for half in self.halves:
            starts = [segment for owner, segment in early if owner is half and _can_start(segment)]
            if starts and not half.started:
                half.start(starts[0].seq)
                self.context.restore(starts[0].stamp)
                self._start_late(half, min((segment.seq for segment in starts), key=half.distance))
        for half, segment in early:
            self.context.restore(segment.stamp)
            self._take(half, segment)

    def _start_late(self, half: Half, seq: int) -> None:
        half.start(seq)
        half.receiver.gap(None, Loss.LATE)

    def _take(self, half: Half, segment: Segment) -> None:
        flags, peer = segment.flags, half.peer
        if flags & (FIN | RST) and self.hangup is None:
            self.hangup = "reset" if flags & RST else "closed", half.side, segment.stamp
        if flags & RST:
            # Segments that crossed the reset are still to come, so the flow lingers.
            if self.reset_by is None:
                self.reset_by = half.side
            self.context.wait(self)
            return
        if flags & ACK:
            peer.acked = segment.ack
            if peer.held and peer.lacks(segment.ack):
                self.context.wait(self)
        if not half.started:
            if not _can_start(segment):
                return
            self._start_late(half, segment.seq)
        if not (segment.payload or segment.cut or flags & FIN):
            if half.lacks(segment.seq):
                half.acked = segment.seq
            return
        ahead = half.distance(segment.seq)
        fills_hole = ahead <= 0 and (half.held or peer.deferred)
        if not fills_hole and (half.deferred or self._answers_unseen(half, segment)):
            half.deferred.append(segment)
            self.context.wait(self)
            return
        if fills_hole:
            self.floor = segment.stamp[2]
        elif ahead > 0 and not half.held:
            self.context.wait(self)
        half.receive(segment, self.context, self.floor)
        self._release()

    def _answers_unseen(self, half: Half, segment: Segment) -> bool:
        conn, peer = self.conn, half.peer
        return bool(segment.flags & ACK) and conn.ordered and conn.heard[peer.side] and peer.lacks(segment.ack)

    def _release(self) -> None:
        progress = True
        while progress:
            progress = False
            for half in self.halves:
                while half.deferred and not self._answers_unseen(half, half.deferred[0]):
                    half.receive(half.deferred.pop(0), self.context, self.floor)
                    progress = True

    def _settle(self, *, final: bool) -> None:
        """Stops waiting. Unless `final`, a hole that the peer has not acknowledged stays open for a resend."""
        if self.early is not None:
            self._begin()
        while True:
            self._release()
            if waiting := [half for half in self.halves if half.deferred]:
                self._unblock(min(waiting, key=lambda half: half.deferred[0].stamp[2]), final)
            elif holed := [half for half in self.halves if half.held and (final or half.lacks(half.acked))]:
                self._skip(holed[0], holed[0].held[0][0], holed[0].held[0][2].stamp)
            else:
                return

    def _unblock(self, half: Half, final: bool) -> None:
        first, peer = half.deferred[0], half.peer
        if peer.held:
            position, _, behind_hole = peer.held[0]
            self._skip(peer, position, min(first.stamp, behind_hole.stamp, key=lambda stamp: stamp[2]))
        elif peer.deferred:
            peer.receive(peer.deferred.pop(0), self.context, self.floor)
        elif final:
            self._skip(peer, peer.next + peer.distance(first.ack), first.stamp)
        else:
            # The bytes may yet come, from a tap whose clock is behind; then only the order is lost.
            self.conn.ordered = False

    def _skip(self, half: Half, position: int, stamp: Stamp) -> None:
        self.context.restore((stamp[0], stamp[1], max(stamp[2], self.floor)))
        half.skip_to(position, self.context)

    def _review(self) -> None:
        first, second = self.halves
        pending = bool(first.held or second.held or first.deferred or second.deferred)
        calm = not pending and self.early is None and self.reset_by is None
        if calm:
            self.context.done(self)
        for half in self.halves:
            half.smooth = calm and half.started and not half.ended and self.conn.heard[half.side]
        self.table.note_holding(self, pending)
        if self.hangup and calm and all(half.ended or not self.conn.heard[half.side] for half in self.halves):
            self.close(Ending.INPUT)


def _can_start(segment: Segment) -> bool:
    """A lone byte is most likely a keep-alive's filler."""
    return len(segment.payload) + segment.cut > 1 or segment.payload == b"N" or bool(segment.flags & FIN)
