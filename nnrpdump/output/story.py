"""The part of a frame's line that says what the frame means, from its type's `story` declaration."""

from collections.abc import Callable
from functools import cache

from dissectors import text
from dissectors.bodies import BODIES
from dissectors.protocol.layout import Field, Layout, Unit
from dissectors.protocol.message import MessageType
from dissectors.records import Frame

_REMEMBERED_VALUES = 1024


class _Words(dict[int, str]):
    """One field's piece of the line, by value. Values repeat, so each is put into words once."""

    def __init__(self, field: Field, label: str, always: bool, names: bool) -> None:
        self.field, self.always, self.names = field, always, names
        self.label = label or ("" if names or not field.registry else field.name)

    def __missing__(self, value: int) -> str:
        if len(self) >= _REMEMBERED_VALUES:
            self.clear()
        words = self[value] = f" {self._words(value)}" if value or self.always else ""
        return words

    def _words(self, value: int) -> str:
        field, label = self.field, self.label
        registry = field.registry if self.names else None
        if registry and registry.is_bits:
            is_set_of_kinds = label or field.name.endswith("_bitmap")
            words = registry.label(value) if is_set_of_kinds else f"[{registry.label(value)}]"
        elif registry:
            words = registry.label(value)
            label = label or ("" if value in registry.names else field.name)
        else:
            words = (not field.registry and text.meaning(field, value).replace(" ", "")) or text.number(field, value)
            if field.unit is Unit.PERCENT_X100 and words == "unknown":
                words = "?%"
        return f"{label}={words or 'none'}" if label else words


@cache
def storyteller(kind: MessageType, layout: Layout, names: bool, limit: int) -> Callable[[Frame], str]:
    """`story` for the frames of one type, with all that they have in common worked out once."""
    fields, preview = layout.by_name, BODIES[kind.body].preview
    pieces = [_Words(fields[name], label, always, names) for label, name, always in kind.plot if name in fields]
    columns = [(piece, piece.field.index) for piece in pieces]

    def tell(frame: Frame) -> str:
        meta, words = frame.meta, ""
        for piece, index in columns:
            words += piece[meta[index]]
        if frame.body_len and (body := preview(frame, limit)):
            return f"{words} {body}"
        return words

    return tell


def ids(frame: Frame) -> str:
    """Whose frame it is. Like `story`, it starts with a space unless it is empty."""
    if frame.session_id and frame.op is not None:
        return f" session={frame.session_id} op={frame.op}"
    session = f" session={frame.session_id}" if frame.session_id else ""
    if frame.op is not None:
        return f" op={frame.op}"
    return f"{session} frame={frame.frame_id}" if frame.frame_id else session


def story(frame: Frame, names: bool = True, limit: int = 60) -> str:
    return storyteller(frame.type, frame.layout, names, limit)(frame)
