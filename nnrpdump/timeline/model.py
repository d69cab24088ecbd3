"""What is known of one operation and of one session. Times are nanoseconds, and None where there is no clock."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dissectors.records import Anchor, Connection

# `unanswered`: its session or connection ended first. `open`: the capture did. `unknown`: the end may have been missed.
Outcome = Literal["completed", "cancelled", "dropped", "failed", "unanswered", "open", "unknown"]
OUTCOME_STYLES: dict[Outcome, str] = {
    "completed": "good",
    "cancelled": "note",
    "dropped": "warning",
    "failed": "error",
    "unanswered": "error",
    "open": "dim",
    "unknown": "dim",
}


def elapsed(start: Anchor | None, end: Anchor | None) -> int | None:
    if start is None or end is None or start.time is None or end.time is None:
        return None
    return max(end.time - start.time, 0)  # a capture's clock can step back


class Mark(NamedTuple):
    """Something that was said at one frame: a stage, or a request to stop."""

    at: Anchor
    name: str
    detail: str = ""


@dataclass(slots=True)
class Span:
    """The wire gives a span no start or end, only the frames that name it."""

    id: int
    parent: int
    first: Anchor
    last: Anchor
    stage: str = ""
    failed: bool = False


@dataclass(slots=True)
class Details:
    """What grows with an operation's length, and so is kept only on request."""

    stages: list[Mark] = field(default_factory=list)
    spans: dict[int, Span] = field(default_factory=dict)
    pieces: list[tuple[int, bytes]] = field(default_factory=list)  # streamed text, by result_sequence
    text_bytes: int = 0  # pieces past the limit included


@dataclass(eq=False, slots=True)
class Session:
    conn: Connection
    id: int
    details: Details | None  # for spans that belong to no operation
    start: Literal["opened", "resumed", "migrated", "not captured"] = "not captured"
    end: Literal["closed", "cut off", "open", "unknown"] = "open"
    chosen: bool = False  # one of its frames passed the filter
    operations: dict[int, "Operation"] = field(default_factory=dict)  # those still running, by their first frame
    by_frame: dict[int, "Operation"] = field(default_factory=dict)  # the same, by frame_id


@dataclass(eq=False, slots=True)
class Operation:
    session: Session
    id: int | None
    frame_id: int
    submit: Anchor | None
    first: Anchor  # its submit or, where that was not captured, its first frame that was
    last: Anchor  # its latest frame
    details: Details | None
    chosen: bool = False
    lossy: bool = False  # frames of it may be missing from the capture
    partials: int = 0
    first_result: Anchor | None = None
    last_result: Anchor | None = None
    gap: int | None = None  # the longest wait between two results
    gap_before: int = 0  # the frame that ended that wait
    cancel: Mark | None = None
    partials_after_cancel: int = 0
    answer: Anchor | None = None  # the frame that ended it
    end: Anchor | None = None  # that frame, or else the end of its session, its connection or the capture
    outcome: Outcome = "open"
    cause: str = ""

    @property
    def duration(self) -> int | None:
        return elapsed(self.submit, self.end)

    @property
    def time_to_first_result(self) -> int | None:
        return elapsed(self.submit, self.first_result)

    @property
    def cancel_to_stop(self) -> int | None:
        return elapsed(self.cancel.at, self.answer) if self.cancel else None

    def streamed(self) -> bytes:
        """Bytes, since a character can be split between two pieces."""
        pieces = self.details.pieces if self.details else []
        if not self.session.conn.one_stream:
            pieces = sorted(pieces, key=lambda piece: piece[0])
        return b"".join(piece for _, piece in pieces)
