"""Follows each connection's frames, for the rules that compare one frame with another."""

from dissectors.records import Anchor, Event, Frame
from dissectors.rules import capture


class Tracker:
    def frame(self, frame: Frame) -> None:
        if frame.conn.state is None:
            frame.conn.state = {}
        known, meta = frame.conn.state, frame.meta
        frame.op = getattr(meta, "operation_id", None) or getattr(meta, "old_operation_id", None) or None
        if frame.type.name == "FRAME_SUBMIT":
            known[frame.session_id, frame.frame_id] = frame.op, Anchor(frame.number, frame.time)
        op, submit = known.get((frame.session_id, frame.frame_id), (None, None))
        if frame.op in (None, op):
            frame.op, frame.submit = op, submit

    def event(self, event: Event) -> None:
        if event.kind == "end" and event.conn:
            event.text = f"{event.sender or 'a peer'} {event.outcome} the connection" if event.side is not None else ""
            if not (event.conn.start_seen and all(event.conn.heard)):
                event.report(capture.PARTIAL.finding("only a part of this connection was captured"))
