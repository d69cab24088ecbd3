"""What the three panes share: a cursor over rows that are drawn only when they are on screen."""

from collections.abc import Callable
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from nnrpdump.output.terminal import Terminal
from nnrpdump.viewer.keys import key

_PLAIN = Style()
_MARGIN = 1  # rows kept in sight beyond the cursor


class Pane(ScrollView, can_focus=True, inherit_bindings=False):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        key("down,j", "move(1)", "Down"),
        key("up,k", "move(-1)", "Up"),
        key("pagedown,space", "page(1)", "A page down"),
        key("pageup", "page(-1)", "A page up"),
        key("home", "edge(-1)", "To the top"),
        key("end,G", "edge(1)", "To the bottom"),
        key("tab", "app.pane(1)", "Next pane"),
        key("shift+tab", "app.pane(-1)", "Previous pane"),
        key("z", "app.zoom", "This pane alone, or all"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.cursor = self.count = 0
        self.moved: Callable[[], None] = lambda: None  # called when the user moves the cursor

    @property
    def terminal(self) -> Terminal:
        """The room for a row's text, beside the cursor's column."""
        return Terminal(True, max(self.scrollable_content_region.width - 1, 20))

    def row(self, index: int) -> Text:
        raise NotImplementedError

    def set_count(self, count: int) -> None:
        self.count, self.cursor = count, max(min(self.cursor, count - 1), 0)
        self.virtual_size = Size(0, count)
        self.refresh()

    def place(self, cursor: int, lead: int | None = None) -> None:
        """Moves the cursor and scrolls to it, with `lead` rows above it or else as little as will do."""
        self.cursor = cursor = max(min(cursor, self.count - 1), 0)
        height, top = self.scrollable_content_region.height, self.scroll_offset.y
        margin = _MARGIN if height > 4 * _MARGIN else 0
        top = max(min(top, cursor - margin), cursor + margin - height + 1) if lead is None else cursor - lead
        if height:
            self.scroll_to(y=max(top, 0), animate=False, force=True)
        self.refresh()

    def choose(self, cursor: int) -> None:
        self.place(cursor)
        self.moved()

    def action_move(self, rows: int) -> None:
        self.choose(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        rows = pages * max(self.scrollable_content_region.height - 1, 1)
        self.scroll_to(y=self.scroll_offset.y + rows, animate=False, force=True)
        self.action_move(rows)

    def action_edge(self, direction: int) -> None:
        self.action_move(direction * self.count)

    def on_click(self, event: events.Click) -> None:
        if (spot := event.get_content_offset(self)) and (index := self.scroll_offset.y + spot.y) < self.count:
            self.clicked(index, spot.x - 1)

    def clicked(self, index: int, column: int) -> None:
        self.choose(index)

    def on_resize(self) -> None:
        self.place(self.cursor)

    def render_line(self, y: int) -> Strip:
        index, width = self.scroll_offset.y + y, self.scrollable_content_region.width
        if index >= self.count:
            return Strip.blank(width, _PLAIN)
        line = self.decorated(index, self.row(index), width)
        return Strip(
            Segment(text, style or _PLAIN) for text, style, _ in line.render(self.app.console)
        ).adjust_cell_length(width, _PLAIN)

    def decorated(self, index: int, line: Text, width: int) -> Text:
        """Reverse video needs no knowledge of the terminal's background. A row with colours of its own keeps them."""
        is_cursor = index == self.cursor
        line.truncate(width - 1, overflow="ellipsis", pad=True)
        if is_cursor and self.has_focus:
            line = Text(line.plain, f"{line.style} bold underline" if line.style else "reverse")
        return Text.assemble(("►" if is_cursor else " ", "bold"), line)
