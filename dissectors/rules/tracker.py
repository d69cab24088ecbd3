"""Follows each connection's frames, for the rules that compare one frame with another."""

from dissectors.records import Event, Frame
from dissectors.rules import capture


class Tracker:
    def frame(self, frame: Frame) -> None:
        frame.op = getattr(frame.meta, "operation_id", None) or None

    def event(self, event: Event) -> None:
        if event.kind == "end" and event.conn:
            event.text = f"{event.sender or 'a peer'} {event.outcome} the connection" if event.side is not None else ""
            if not (event.conn.start_seen and all(event.conn.heard)):
                event.report(capture.PARTIAL.finding("only a part of this connection was captured"))
