"""One capture, reduced to a few numbers a frame. The bytes wait in a spool, for the few that need explaining."""

import marshal
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from typing import IO

from msgspec import Struct

from dissectors.findings import ERROR, WARNING, Finding
from dissectors.protocol.catalogue import TYPES
from dissectors.protocol.layout import Layout
from dissectors.protocol.message import SERVER, MessageType
from dissectors.protocol.registries import CLOSE_STATUS
from dissectors.records import Connection, Event, Frame, Record, decode_frame
from dissectors.secrets import mask
from nnrpdump.diffing.bodies import content_of
from nnrpdump.diffing.recipe import Naming, Recipe
from nnrpdump.diffing.terms import Terms

_OPEN, _CLOSE_ACK = TYPES["SESSION_OPEN"], TYPES["SESSION_CLOSE_ACK"]
# Kept even where a filter hides them, since they say what the ids of the other frames stand for.
_INTRODUCTIONS = (TYPES["FRAME_SUBMIT"], TYPES["OBJECT_DECLARE"], TYPES["SESSION_OPEN_ACK"])
_FAREWELLS = (_CLOSE_ACK, TYPES["CLOSE"], TYPES["TRANSPORT_PROBE_ACK"])
_CLOSED = CLOSE_STATUS.values["closed"]
_REMEMBERED_NAMINGS = 1024


class Row(Struct, gc=False, eq=False):
    number: int
    shape: int
    naming: Naming
    sequences: tuple[int, ...]
    offset: int  # in the spool
    shown: int  # 0 if the filter hides it


class Talk:
    """One connection."""

    def __init__(self, conn: Connection, spool: IO[bytes]) -> None:
        self.conn, self._spool = conn, spool
        self.numbers, self.shapes, self.offsets = array("q"), array("q"), array("q")
        self.sides, self.shown = bytearray(), bytearray()
        self.namings: list[Naming] = []
        self.sequences: list[tuple[int, ...]] = []
        self.faults: list[tuple[int, Event]] = []  # what a peer sent that is no frame, and after which frame
        self.holes: list[tuple[int | None, int]] = []  # whose frames the capture lacks, and after which frame
        self.end: Event | None = None
        self.shows_end = False
        self.is_flawed = False  # it has a capture.* warning
        self.last_type: MessageType | None = None
        self.known: dict[tuple[Recipe, tuple[int, ...]], Naming] = {}
        self.closed: set[int] = set()
        self.reopened: Counter[int] = Counter()

    @property
    def client(self) -> int:
        return int(self.conn.roles[0] == SERVER)

    @property
    def last_number(self) -> int:
        return self.numbers[-1] if self.numbers else 0

    @property
    def ended_in_order(self) -> bool:
        return self.last_type in _FAREWELLS

    def rows(self, side: int | None) -> list[Row]:
        """One side's frames, or both sides'."""
        rows = map(Row, self.numbers, self.shapes, self.namings, self.sequences, self.offsets, self.shown)
        return [row for row, sender in zip(rows, self.sides, strict=True) if side is None or sender == side]

    def place_of(self, row: Row) -> str:
        """What its sender sent just before it."""
        index = bisect_left(self.numbers, row.number)
        before = self.sides.rfind(self.sides[index], 0, index)
        return "first" if before < 0 else f"after #{self.numbers[before]} {self.namings[before].recipe.kind.name}"

    def frame(self, row: Row) -> Frame:
        self._spool.seek(row.offset)
        raw, side, time, packet, sender, op, masked = marshal.load(self._spool)
        frame = decode_frame(raw, self.conn, side, (time, packet, 0))
        frame.number, frame.sender, frame.op, frame.masked = row.number, sender, op, masked
        return frame


class Digest:
    def __init__(self, terms: Terms, recipes: dict[tuple[MessageType, Layout], Recipe], spool: IO[bytes]) -> None:
        self.terms, self._recipes, self._spool = terms, recipes, spool
        self._talks: dict[Connection, Talk] = {}
        self.is_empty = True
        self.frames = 0  # those that the filter let through
        self.warnings: dict[str, Finding] = {}  # the first of each capture.* rule
        self.may_lack_connections = False
        self.secrets: dict[int, int] = {}  # under `exact`, the hash of each frame's secrets, by its offset

    @property
    def talks(self) -> list[Talk]:
        return [talk for talk in self._talks.values() if any(talk.shown) or talk.faults]

    @property
    def hidden_talks(self) -> list[Talk]:
        """Those of which the filter lets nothing through."""
        return [talk for talk in self._talks.values() if talk.last_type and not (any(talk.shown) or talk.faults)]

    def read(self, records: Iterable[Record], matches: Callable[[Record], bool] | None) -> None:
        talks, recipes, terms, write, offset = self._talks, self._recipes, self.terms, self._spool.write, 0
        for record in records:
            shown = matches is None or bool(matches(record))
            if record.findings:
                self._note_warnings(record)
            if not isinstance(record, Frame):
                self._event(record, shown)
                continue
            talk, kind = talks.get(record.conn) or self._talk(record.conn), record.type
            talk.last_type, self.is_empty = kind, False
            if kind is _OPEN or kind is _CLOSE_ACK:
                _follow_sessions(talk, record)
            if not shown and kind not in _INTRODUCTIONS:
                continue
            self.frames += shown
            recipe = recipes.get((kind, record.layout))
            if recipe is None:
                recipe = recipes[kind, record.layout] = Recipe(kind, record.layout, terms)
            if kind.secret and terms.masks and not record.masked:
                mask(record := copy(record))
            raw = record.raw
            shape = recipe.shape(record, content_of(record, terms) if len(raw) > recipe.size else b"")
            if record.masked and terms.exact and "body" not in terms.ignored:
                self.secrets[offset] = hash(tuple(record.wire[start:end] for start, end in record.masked))
                shape = hash((shape, self.secrets[offset]))
            key = recipe, recipe.read_ids(raw)
            naming = talk.known.get(key)
            if naming is None:
                if len(talk.known) >= _REMEMBERED_NAMINGS:
                    talk.known.clear()
                naming = talk.known[key] = recipe.naming(key[1], talk.reopened)
            talk.numbers.append(record.number)
            talk.shapes.append(shape)
            talk.offsets.append(offset)
            talk.sides.append(record.side)
            talk.shown.append(shown)
            talk.namings.append(naming)
            talk.sequences.append(recipe.read_sequences(raw))
            kept = raw, record.side, record.time, record.packet, record.sender, record.op, record.masked
            offset += write(marshal.dumps(kept))

    def _talk(self, conn: Connection) -> Talk:
        if conn not in self._talks:
            self._talks[conn] = Talk(conn, self._spool)
        return self._talks[conn]

    def _note_warnings(self, record: Record) -> None:
        for finding in record.findings:
            if finding.severity == WARNING and finding.rule.startswith("capture."):
                self.warnings.setdefault(finding.rule, finding)
                if record.conn:
                    self._talk(record.conn).is_flawed = True
                if isinstance(record, Event) and record.kind != "end":
                    self._note_hole(record)

    def _note_hole(self, event: Event) -> None:
        if event.conn:
            talk = self._talk(event.conn)
            self.may_lack_connections |= not talk.numbers
            affected = [talk]
        else:
            self.may_lack_connections = True
            affected = [] if event.kind == "encrypted" else [talk for talk in self._talks.values() if not talk.end]
        for talk in affected:
            talk.is_flawed = True
            talk.holes.append((event.side, talk.last_number))

    def _event(self, event: Event, shown: bool) -> None:
        if event.conn is None:
            return
        talk = self._talk(event.conn)
        if event.kind == "end":
            talk.known.clear()
            talk.end = event
            # Raw streams have no end of their own.
            talk.shows_end = shown and event.outcome != "stopped" and event.conn.transport is not None
        elif shown and any(finding.severity == ERROR for finding in event.findings):
            talk.faults.append((talk.last_number, event))


def _follow_sessions(talk: Talk, frame: Frame) -> None:
    """An id that is used again after its session was closed names another session."""
    if frame.type is _CLOSE_ACK:
        if frame.session_id and frame.meta and frame.meta.close_status == _CLOSED:
            talk.closed.add(frame.session_id)
    elif talk.closed:
        talk.reopened.update(talk.closed)
        talk.closed.clear()
        talk.known.clear()
