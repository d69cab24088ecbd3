"""A comparison as text."""

from collections.abc import Iterator

from dissectors import limits, text
from nnrpdump.diffing.comparison import Change, Comparison, Difference
from nnrpdump.output.story import ids, story
from nnrpdump.output.terminal import Terminal

_INDENT = "    "
_ONE_LINE = 100  # the longest change that goes on one line, where there is no terminal to fit


def render(comparison: Comparison, terminal: Terminal) -> str:
    lines: list[str] = []
    sections = (
        ("Behaviour (A → B)", comparison.differences, comparison.omitted),
        ("Negotiated settings (A → B)", comparison.settings, 0),
    )
    for title, differences, omitted in sections:
        if differences:
            lines.append(terminal.paint(title, "bold"))
            for difference in differences[: limits.DIFF_DIFFERENCES_PRINTED]:
                lines += _lines(difference, terminal)
            if more := max(0, len(differences) - limits.DIFF_DIFFERENCES_PRINTED) + omitted:
                lines.append(f"  … and {more:,} more; narrow down with -Y or --ignore, or use -T json")
            lines.append("")
    for doubt in comparison.doubts:
        lines += [terminal.paint(line, "warning") for line in terminal.wrap(doubt, 0)]
    style = {0: "good", 1: "error", 3: "warning"}[comparison.exit_code]
    return "\n".join([*lines, *(terminal.paint(line, style) for line in terminal.wrap(verdict(comparison), 0)), ""])


def verdict(comparison: Comparison) -> str:
    a, b = comparison.frames
    if comparison.exit_code == 0:
        return f"same: {text.plural(a, 'frame')} compared"
    if comparison.exit_code == 3:
        return "inconclusive: nothing differs in what could be compared"
    count = len(comparison.differences) + comparison.omitted
    parts = [f"{text.plural(count, 'difference')} in behaviour" if count else "the same behaviour"]
    if settings := sum(len(difference.changes) for difference in comparison.settings):
        parts.append(text.plural(settings, "negotiated setting"))
    return f"different: {', '.join(parts)} ({a:,} and {text.plural(b, 'frame')})"


def _lines(difference: Difference, terminal: Terminal) -> Iterator[str]:
    frames = difference.a, difference.b
    where = ", ".join(
        name + ("" if conn is None else f" c{conn}") + (f" #{frame.number}" if frame else "")
        for name, conn, frame in zip("AB", difference.conns, frames, strict=True)
        if frame or (conn is not None and not any(frames))
    )
    what = {"connection": "connection", "end": "end of the connection", "stray": "bytes that are no frame"}
    title = what.get(difference.kind) or difference.type or ""
    title += f" from the {difference.sender}" if difference.sender else ""
    if any(frames) and not all(frames):
        title += f", only in {'A' if difference.a else 'B'}"
    again = f", and {difference.count - 1:,} more like it" if difference.count > 1 else ""
    yield f"  {terminal.paint(title, difference.sender or 'bold')}  {terminal.paint(f'({where}{again})', 'dim')}"
    frame = difference.a or difference.b
    if frame and not difference.changes and (words := (ids(frame) + story(frame)).strip()):
        yield _INDENT + terminal.fit(words, len(_INDENT))
    if difference.kind == "connection":
        yield _INDENT + (difference.changes[0].a if difference.a else difference.changes[0].b)
        return
    width = min(32, max((len(change.field) for change in difference.changes), default=0))
    for change in difference.changes:
        yield from _change_lines(change, width, terminal)


def _change_lines(change: Change, width: int, terminal: Terminal) -> Iterator[str]:
    field, a, b, note = change
    label = _INDENT + terminal.paint(field, "accent")
    values, aside = f"{' ' * (width - len(field))}  {a} → {b}", f"  ({note})" if note else ""
    if len(_INDENT + field + values + aside) <= (terminal.width or _ONE_LINE):
        yield label + values + terminal.paint(aside, "dim")
        return
    yield label + terminal.paint(aside, "dim")
    for name, value in (("A", a), ("B", b)):
        yield f"{_INDENT}  {name}  " + f"\n{_INDENT}     ".join(terminal.wrap(value, len(_INDENT) + 5))
