"""Runs a comparison from start to end."""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from tempfile import SpooledTemporaryFile

from dissectors import limits, text
from dissectors.protocol.layout import Layout
from dissectors.protocol.message import MessageType
from dissectors.records import Record
from nnrpdump.diffing.alignment import Aligner
from nnrpdump.diffing.changes import frame_changes
from nnrpdump.diffing.comparison import ABSENT, Change, Comparison, Difference
from nnrpdump.diffing.connections import Exchange, Suspect
from nnrpdump.diffing.digest import Digest, Talk
from nnrpdump.diffing.pairing import pair_talks
from nnrpdump.diffing.recipe import Recipe
from nnrpdump.diffing.terms import Terms


def diff(
    a: Iterable[Record],
    b: Iterable[Record],
    *,
    exact: bool = False,
    ignore: Iterable[str] = (),
    matches: Callable[[Record], bool] | None = None,
    show_secrets: bool = False,
) -> Comparison:
    """What differs in meaning. `matches` chooses the records to compare.

    Secrets are masked even if the frames show them, unless both `exact` and `show_secrets` are set.
    """
    terms = Terms(exact, ignore, show_secrets)
    recipes: dict[tuple[MessageType, Layout], Recipe] = {}
    with SpooledTemporaryFile(limits.DIFF_SPOOL_BYTES) as ours, SpooledTemporaryFile(limits.DIFF_SPOOL_BYTES) as theirs:
        digests = Digest(terms, recipes, ours), Digest(terms, recipes, theirs)
        for digest, records in zip(digests, (a, b), strict=True):
            digest.read(records, matches)
        return _Comparer(*digests, terms).compare(filtered=matches is not None)


class _Comparer:
    def __init__(self, a: Digest, b: Digest, terms: Terms) -> None:
        self.a, self.b, self.terms = a, b, terms
        self.settings: dict[tuple[object, ...], Difference] = {}
        self.excused = 0

    def compare(self, filtered: bool) -> Comparison:
        aligner = Aligner()
        suspects: list[Suspect | tuple[float, Difference]] = []
        for a, b in self._paired_talks():
            if a and b:
                exchange = Exchange(a, b, self.terms)
                suspects += exchange.suspects(aligner)
                suspects += exchange.others()
                self.excused += exchange.excused
            elif talk := a or b:
                suspects += self._alone(talk, in_a=a is not None)
        suspects.sort(key=itemgetter(0))
        differences: list[Difference] = []
        omitted = 0
        for suspect in suspects:
            if len(differences) < limits.DIFF_DIFFERENCES:
                difference = self._explain(suspect) if isinstance(suspect, Suspect) else suspect[1]
                differences += [difference] if difference else []
            elif isinstance(suspect, Suspect) and suspect.a and suspect.b and suspect.a.naming.recipe.has_settings:
                omitted += self._explain(suspect) is not None
            else:
                omitted += 1
        frames = self.a.frames, self.b.frames
        return Comparison(differences, list(self.settings.values()), omitted, list(self._doubts(filtered)), frames)

    def _paired_talks(self) -> list[tuple[Talk | None, Talk | None]]:
        """A connection whose frames are all hidden by the filter is still there, and lacks the other's frames."""
        pairs = pair_talks(self.a.talks, self.b.talks)
        only_a, only_b = [a for a, b in pairs if a and not b], [b for a, b in pairs if b and not a]
        return [
            *((a, b) for a, b in pairs if a and b),
            *((a, b) for a, b in (pair_talks(only_a, self.b.hidden_talks) if only_a else ()) if a),
            *((a, b) for a, b in (pair_talks(self.a.hidden_talks, only_b) if only_b else ()) if b),
        ]

    def _alone(self, talk: Talk, in_a: bool) -> Iterator[tuple[float, Difference]]:
        other, count = self.b if in_a else self.a, sum(talk.shown)
        if other.may_lack_connections or other.is_empty:
            self.excused += count
            return
        first = next((talk.frame(row) for row in talk.rows(None) if row.shown), None)
        number, words = talk.conn.number, text.plural(count, "frame")
        if in_a:
            difference = Difference("connection", None, (number, None), first, None, [Change("conn", words, ABSENT)])
        else:
            difference = Difference("connection", None, (None, number), None, first, [Change("conn", ABSENT, words)])
        yield first.number if first else 0, difference

    def _explain(self, suspect: Suspect) -> Difference | None:
        """None if the frames differ only in settings, which it notes, or in nothing that counts."""
        _, exchange, x, y, moved = suspect
        a, b = exchange.a.frame(x) if x else None, exchange.b.frame(y) if y else None
        sender = a.sender if a else b.sender if b else None
        if not (x and y and a and b):
            return Difference("missing" if a else "extra", sender, exchange.conns, a, b)
        changes, settings = frame_changes(a, b, (x.naming.recipe, y.naming.recipe), self.terms)
        if not changes and self.a.secrets.get(x.offset) != self.b.secrets.get(y.offset):
            changes.append(Change("body", "secret", "another secret"))
        changes = exchange.identity_changes(x, y) + changes
        if (key := (a.type, *settings)) in self.settings:
            self.settings[key].count += 1
        elif settings and len(self.settings) < limits.DIFF_DIFFERENCES:
            self.settings[key] = Difference("setting", sender, exchange.conns, a, b, settings)
        if moved:
            changes.append(Change("order", exchange.a.place_of(x), exchange.b.place_of(y)))
        return Difference("moved" if moved else "changed", sender, exchange.conns, a, b, changes) if changes else None

    def _doubts(self, filtered: bool) -> Iterator[str]:
        for name, digest in (("A", self.a), ("B", self.b)):
            if digest.is_empty:
                yield f"{name} has no NNRP frames"
            yield from (f"{name}: {rule}: {finding.message}" for rule, finding in digest.warnings.items())
        if filtered and not (self.a.frames or self.b.frames or self.a.is_empty or self.b.is_empty):
            yield "the filter matches no frame"
        if self.excused:
            yield f"{text.plural(self.excused, 'frame')} could not be compared: the other capture lacks that part"
