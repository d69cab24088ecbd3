"""One line a record, with its findings beneath."""

from collections.abc import Iterable

from dissectors.findings import Finding
from dissectors.protocol.message import CLIENT, SERVER, MessageType, Role
from dissectors.records import Event, Frame, Record
from nnrpdump.output.story import ids, story
from nnrpdump.output.terminal import Terminal

ARROWS: dict[Role | None, str] = {CLIENT: "→", SERVER: "←", None: "·"}
_FINDING_INDENT = 7
_TYPE_WIDTH = 19
_NO_TIME = f"{'-':>7}"
_SHORTEST_PREVIEW = 60


def relative_time(record: Record) -> str:
    if record.time is None or record.origin is None:
        return _NO_TIME
    return f"{(record.time - record.origin) / 1e9:7.4f}"


def is_silent(record: Record) -> bool:
    """A connection that was still open, and in order, when the capture ended needs no line."""
    return isinstance(record, Event) and not record.findings and record.outcome in ("open", "stopped")


class Lines:
    def __init__(self, terminal: Terminal, names: bool = True) -> None:
        self.terminal, self.names = terminal, names
        self._preview = max(_SHORTEST_PREVIEW, (terminal.width or 0) - 60)
        self._titles: dict[tuple[MessageType, Role | None], str] = {}

    def record(self, record: Record) -> str:
        line = self.frame(record) if type(record) is Frame else self.line(record)
        return line + self.findings(record.findings) if record.findings else line

    def line(self, record: Record) -> str:
        return self.frame(record) if isinstance(record, Frame) else self.event(record)

    def frame(self, frame: Frame) -> str:
        title = self._titles.get((frame.type, frame.sender)) or self._title(frame.type, frame.sender)
        time, conn = frame.time, frame.conn
        when = _NO_TIME if time is None or conn.origin is None else "%7.4f" % ((time - conn.origin) / 1e9)
        whose, words = ids(frame), story(frame, self.names, self._preview)
        terminal = self.terminal
        if terminal.width is None:
            return f"{frame.number:3} {when}  c{conn.number} {title}{whose}{words}\n"
        number, where = f"{frame.number:3}", f" {when}  c{conn.number} "
        used = len(number) + len(where) + len(title)
        # The story's first word is the reason or the code. Long ids must not push it off a narrow terminal.
        reason = words[1:].partition(" ")[0].partition("=")[0]
        while whose and used + len(whose) + len(reason) + 2 > terminal.width and not reason.startswith('"'):
            whose = whose[whose.find(" ", 1) :] if whose.count(" ") > 1 else ""
        rest = terminal.fit(whose + words, used)
        return "".join(
            (
                terminal.paint(number, _worst(frame.findings)),
                terminal.paint(where, "dim"),
                terminal.paint(title, frame.sender or "bold"),
                terminal.paint(rest[: len(whose)], "dim"),
                rest[len(whose) :],
                "\n",
            )
        )

    def event(self, event: Event) -> str:
        terminal, number = self.terminal, event.conn.number if event.conn else None
        arrow = " " if event.side is None else ARROWS[event.sender]
        where = f"    {relative_time(event)}  {'  ' if number is None else f'c{number}'} {arrow}  "
        lines = [
            terminal.paint(line, _worst(event.findings) or "dim") for line in terminal.wrap(event.text, len(where))
        ]
        return terminal.paint(where, "dim") + f"\n{' ' * len(where)}".join(lines) + "\n"

    def findings(self, findings: Iterable[Finding], indent: int = _FINDING_INDENT) -> str:
        return "".join(self.finding(finding, indent) for finding in findings)

    def finding(self, finding: Finding, indent: int) -> str:
        label = f"{finding.severity} {finding.rule}:"
        text = "\n".join(self.terminal.wrap(f"{label} {finding.message}", indent + 2))
        text = text.replace(label, self.terminal.paint(label, finding.severity), 1)
        return " " * indent + text.replace("\n", "\n" + " " * (indent + 2)) + "\n"

    def _title(self, kind: MessageType, sender: Role | None) -> str:
        name = kind.name if self.names else f"0x{kind.code:02x}"
        title = self._titles[kind, sender] = f"{ARROWS[sender]}  {name:{_TYPE_WIDTH}}"
        return title


def _worst(findings: Iterable[Finding]) -> str | None:
    severities = {finding.severity for finding in findings}
    return next((severity for severity in ("error", "warning") if severity in severities), None)
