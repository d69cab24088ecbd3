"""What the output device can do: colour, and a width to fit. Bulk output is plain ANSI, as rich is too slow for it."""

import os
import shutil
import sys
import textwrap
from dataclasses import dataclass
from typing import TextIO
from unicodedata import east_asian_width

_CODES = {
    "error": "1;31",
    "warning": "1;33",
    "note": "36",
    "good": "1;32",
    "client": "34",
    "server": "32",
    "accent": "35",
    "bold": "1",
    "dim": "2",
}


@dataclass(frozen=True)
class Terminal:
    colour: bool = False
    width: int | None = None  # None where the output is no terminal, and so is never cut or wrapped

    @classmethod
    def of(cls, stream: TextIO | None = None) -> "Terminal":
        if not (stream or sys.stdout).isatty():
            return cls()
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(colour, shutil.get_terminal_size().columns)

    def paint(self, text: str, style: str | None) -> str:
        """`style` is a severity, a role, `good`, `accent`, `bold` or `dim`."""
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.colour and style and text else text

    def fit(self, text: str, used: int = 0) -> str:
        """Cuts uncoloured text to what is left of the line after `used` columns."""
        if self.width is None:
            return text
        room = max(self.width - used, 12)
        if not _has_wide(text):
            return text if len(text) <= room else text[: room - 1] + "…"
        from rich.cells import cell_len, set_cell_size

        return text if cell_len(text) <= room else set_cell_size(text, room - 1) + "…"

    def wrap(self, text: str, indent: int, first: int | None = None) -> list[str]:
        """Breaks uncoloured text into lines that fit after `indent` columns; the first after `first`."""
        if self.width is None:
            return [text]
        lead, room = " " * ((indent if first is None else first) - indent), max(self.width - indent, 20)
        lines = textwrap.wrap(text, room, initial_indent=lead, break_on_hyphens=False) or [""]
        if _has_wide(text):
            from rich.cells import chop_cells

            lines = [piece for line in lines for piece in chop_cells(line, room)] or [""]
        return [lines[0].removeprefix(lead), *lines[1:]]


def _has_wide(text: str) -> bool:
    """Whether some character takes two columns, so that length is not width."""
    return not text.isascii() and not {"W", "F"}.isdisjoint(map(east_asian_width, text))
