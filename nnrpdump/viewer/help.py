"""The help screen, which is made from the key bindings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, VerticalScroll
from textual.screen import Screen
from textual.widgets import Static

from nnrpdump.viewer.keys import key, key_names

Groups = Mapping[str, Sequence[BindingType]]
_KEYS_WIDTH = 12
_MOUSE = "Click a row, a field or a byte to choose it; again to fold or follow a link."


class Help(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [key("escape,q,ctrl+c,question_mark,f1", "app.pop_screen", "Close")]

    def __init__(self, *columns: Groups) -> None:
        super().__init__()
        self._columns = columns

    def compose(self) -> ComposeResult:
        with VerticalScroll() as page:
            page.border_title = " Keys · esc goes back "
            yield HorizontalGroup(*(Static(Text("\n").join(_lines(column))) for column in self._columns))
            yield Static(_MOUSE)


def _lines(groups: Groups) -> Iterator[Text]:
    for title, bindings in groups.items():
        yield Text.assemble((title, "bold underline"))
        for binding in bindings:
            assert isinstance(binding, Binding)
            yield Text.assemble((" ".join(key_names(binding)).ljust(_KEYS_WIDTH), "bold"), binding.description)
        yield Text()
