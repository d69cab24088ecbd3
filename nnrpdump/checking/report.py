"""Gathers findings into groups, and weighs them."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from dissectors import limits
from dissectors.findings import ERROR, NOTE, SEVERITIES, WARNING, Finding, Severity
from dissectors.records import Frame, Record
from nnrpdump.checking.selection import is_about_capture, is_about_hang
from nnrpdump.output.lines import Lines
from nnrpdump.output.terminal import Terminal

Verdict = Literal["pass", "fail", "inconclusive"]
_EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
_NUMBERS_KEPT = 4
_INDEXES = str.maketrans("", "", "0123456789")


def is_inconclusive(finding: Finding) -> bool:
    """Whether it says that a part of the capture went unread, so that finding no fault proves nothing."""
    return finding.severity == WARNING and is_about_capture(finding.rule)


@dataclass
class Group:
    """One fault, however often it is repeated: a rule, broken in one field of one frame type by one side."""

    finding: Finding  # the first
    line: str  # that of the first frame or event
    related_lines: list[str]  # those of the frames that it depends on, if they were recent
    numbers: list[int] = field(default_factory=list)  # the first few frames
    count: int = 0

    @property
    def rule(self) -> str:
        return self.finding.rule

    @property
    def severity(self) -> Severity:
        return self.finding.severity


class Report:
    def __init__(
        self, *, strict: bool, rules: frozenset[str], matches: Callable[[Record], bool] | None = None
    ) -> None:
        self.strict, self.rules, self.matches = strict, rules, matches
        self.frames = 0
        self.counts: Counter[Severity] = Counter()
        self.silenced = 0  # findings that the choice of rules, or the filter, left out
        self._groups: dict[tuple[object, ...], Group] = {}
        self._recent: deque[Frame] = deque(maxlen=limits.RECENT_FRAMES)
        self._lines = Lines(Terminal())

    @property
    def groups(self) -> list[Group]:
        """The gravest first, and then in the order of the capture."""
        return sorted(self._groups.values(), key=lambda group: SEVERITIES.index(group.severity))

    @property
    def verdict(self) -> Verdict:
        findings = [group.finding for group in self._groups.values()]
        if any(map(self.fails, findings)):
            return "fail"
        return "inconclusive" if not self.frames or any(map(leaves_doubt, findings)) else "pass"

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

    def fails(self, finding: Finding) -> bool:
        return finding.severity == ERROR or (self.strict and finding.severity == WARNING)

    def read(self, records: Iterable[Record]) -> None:
        for record in records:
            self.add([record])

    def add(self, batch: list[Record]) -> list[Record]:
        """Returns the records that have findings which count, with only those."""
        self.frames += list(map(type, batch)).count(Frame)
        counted = []
        for record in [record for record in batch if record.findings]:
            shown = self.matches is None or self.matches(record)
            kept = tuple(each for each in record.findings if each.rule in self.rules and (shown or leaves_doubt(each)))
            self.silenced += len(record.findings) - len(kept)
            for finding in kept:
                self._count(finding, record)
            if kept:
                counted.append(record if len(kept) == len(record.findings) else replace(record, findings=kept))
        return counted

    def _count(self, finding: Finding, record: Record) -> None:
        kind = record.type.name if isinstance(record, Frame) and record.type.assigned else None
        key = finding.rule, finding.severity, (finding.field or "").translate(_INDEXES), kind, kind and record.sender
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = Group(finding, self._lines.line(record), [])
        group.count += 1
        self.counts[finding.severity] += 1
        if isinstance(record, Frame) and len(group.numbers) < _NUMBERS_KEPT and record.number not in group.numbers:
            group.numbers.append(record.number)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        found = (f"{group.severity} {group.rule}: {group.finding.message}\n" for group in self.groups)
        return "".join(found) + self.verdict


def leaves_doubt(finding: Finding) -> bool:
    return finding.severity != NOTE and (is_inconclusive(finding) or is_about_hang(finding.rule))
