"""The bar at the top, where a filter, a search or a frame number is typed."""

import asyncio
from dataclasses import replace
from typing import ClassVar, Literal

from textual.binding import Binding, BindingType
from textual.widgets import Input

from nnrpdump.filters.completion import complete, last_word
from nnrpdump.viewer.keys import key

Purpose = Literal["filter", "search", "go to"]
PLACEHOLDERS: dict[Purpose, str] = {
    "filter": "press / and type, for example: type == CANCEL || severity == error",
    "search": "text, or bytes as hex:4e 4e 52 50",
    "go to": "a frame's number",
}


class Prompt(Input):
    KEYS: ClassVar[list[BindingType]] = [
        key("enter", "app.submit", "Apply it"),
        key("tab", "complete(1)", "Complete the word"),
        key("shift+tab", "complete(-1)", "Previous completion"),
        key("up", "recall(-1)", "An earlier entry"),
        key("down", "recall(1)", "A later entry"),
        key("escape", "app.leave_prompt", "Leave it as it was"),
    ]
    # Editing keys keep their order among typed characters only with priority too.
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            replace(binding, priority=True)
            for binding in Binding.make_bindings(Input.BINDINGS)
            if binding.key != "enter"
        ),
        *KEYS,
    ]

    def __init__(self) -> None:
        super().__init__(compact=True, select_on_focus=False)
        self.cursor_blink = False
        self.purpose: Purpose = "filter"
        self.offered: list[str] = []
        self.taken: int | None = None  # which of those Tab has put in
        self._completed = ""  # the value as Tab left it
        self._history: dict[Purpose, list[str]] = {purpose: [] for purpose in PLACEHOLDERS}
        self._recalled = 0

    def prepare(self, purpose: Purpose, value: str) -> None:
        self.purpose, self.placeholder, self._recalled = purpose, PLACEHOLDERS[purpose], 0
        self.value, self.cursor_position = value, len(value)

    async def settle(self) -> None:
        """Waits until the characters that were sent here are in the value."""
        done = asyncio.Event()
        if self.call_later(done.set):
            await done.wait()

    def remember(self) -> None:
        history = self._history[self.purpose]
        if self.value and history[-1:] != [self.value]:
            history.append(self.value)

    def offer(self) -> None:
        """Finds the completions of the word before the cursor, unless Tab is going through them."""
        if self.taken is not None and self.value == self._completed:
            return
        self.offered = complete(self.value[: self.cursor_position]) if self.purpose == "filter" else []
        self.taken = None

    def action_complete(self, step: int) -> None:
        self.offer()
        if not self.offered:
            return
        before = self.value[: self.cursor_position]
        if self.taken is None:
            old, self.taken = last_word(before), 0 if step > 0 else len(self.offered) - 1
        else:
            old, self.taken = self.offered[self.taken], (self.taken + step) % len(self.offered)
        self.replace(self.offered[self.taken], len(before) - len(old), len(before))
        self._completed = self.value

    def action_recall(self, step: int) -> None:
        history = self._history[self.purpose]
        self._recalled = max(min(self._recalled + step, 0), -len(history))
        self.value = history[self._recalled] if self._recalled else ""
        self.cursor_position = len(self.value)
