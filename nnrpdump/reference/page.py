"""A page of reference, and its two forms: text for a terminal, and Markdown."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from nnrpdump.output.terminal import Terminal

_WIDEST, _PIPED = 100, 80
_INDENT, _GAP = "  ", "  "
_NARROWEST_COLUMN = 24


@dataclass(frozen=True)
class Table:
    """The last column is prose, and wraps. A cell may have several lines. Without a heading, it lists facts."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""


@dataclass(frozen=True)
class Words:
    """Names that `explain` takes, in columns."""

    title: str
    words: Sequence[str]


Block = str | Table | Words


@dataclass(frozen=True)
class Page:
    name: str
    what: str  # `frame type 0x30`; a rule's severity
    blocks: Sequence[Block]


def to_text(pages: Sequence[Page], terminal: Terminal) -> str:
    width = min(terminal.width or _PIPED, _WIDEST)
    paragraphs = []
    for page in pages:
        style = page.what if page.what in ("error", "warning", "note") else "dim"
        gap = _GAP if len(page.name + _GAP + page.what) <= width else "\n"
        paragraphs.append(f"{terminal.paint(page.name, 'bold')}{gap}{terminal.paint(page.what, style)}")
        for block in filter(None, page.blocks):
            lines = (_INDENT + line for line in _lines(block, terminal, max(width - len(_INDENT), _NARROWEST_COLUMN)))
            paragraphs.append("\n".join(line.rstrip() for line in lines))
    return "\n\n".join(paragraphs)


def _wrapped(text: str, width: int) -> list[str]:
    pieces = (textwrap.wrap(line, width, break_on_hyphens=False, break_long_words=False) for line in text.split("\n"))
    return [line for piece in pieces for line in piece]


def _lines(block: Block, terminal: Terminal, width: int) -> Iterator[str]:
    if isinstance(block, str):
        yield from _wrapped(block, width)
        return
    if block.title:
        yield terminal.paint(block.title, "accent")
    if isinstance(block, Words):
        column = max(map(len, block.words)) + len(_GAP)
        height = -(-len(block.words) // max((width + len(_GAP)) // column, 1))
        for line in range(height):
            yield "".join(word.ljust(column) for word in block.words[line::height])
        return
    rows = [block.heading, *block.rows] if block.heading else block.rows
    widths = [max(map(len, "\n".join(column).split("\n"))) + len(_GAP) for column in zip(*rows, strict=True)][:-1]
    for row in rows:
        *cells, prose = row
        columns = [*(cell.split("\n") for cell in cells), _wrapped(prose, max(width - sum(widths), _NARROWEST_COLUMN))]
        for *pieces, last in zip_longest(*columns, fillvalue=""):
            start = "".join(map(str.ljust, pieces, widths))
            # A name too long for the last column starts further left.
            start = (start.rstrip() + _GAP).ljust(min(len(start), width - len(last))) if start else ""
            if row is block.heading:
                yield terminal.paint(start + last, "dim")
            else:
                yield terminal.paint(start, None if block.heading else "dim") + last


def to_markdown(page: Page, level: int) -> str:
    blocks = (_markdown(block) for block in page.blocks if block)
    return "\n\n".join([f"{'#' * level} {page.name}", f"*{page.what}*", *blocks])


def _escaped(text: str) -> str:
    """Leaves `code` as it is, and keeps anything else from being read as markup."""
    return re.sub(r"(`[^`]*`)|([*<\\])", lambda match: match[1] or "\\" + match[2], text)


def _markdown(block: Block) -> str:
    if isinstance(block, str):
        return _escaped(block)
    title = f"**{block.title}**\n\n" if block.title else ""
    if isinstance(block, Words):
        return title + ", ".join(f"`{word}`" for word in block.words)
    if not block.heading:
        return title + "\n".join(f"- {label}: {_escaped(fact)}" for label, fact in block.rows)
    return title + markdown_table(block.heading, [list(map(_escaped, row)) for row in block.rows])


def markdown_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (" | ".join(cell.replace("|", "\\|").replace("\n", "<br>") for cell in row) for row in (heading, *rows))
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(heading) + "|", *rest])
