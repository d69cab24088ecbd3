"""Wireshark's display-filter language, over NNRP records."""

from collections.abc import Callable

from dissectors.records import Record
from nnrpdump.filters.completion import complete
from nnrpdump.filters.nodes import FilterError

__all__ = ["FilterError", "compile_filter", "complete"]


def compile_filter(text: str) -> Callable[[Record], bool]:
    """Raises `FilterError` here or never. A blank filter matches everything."""
    if not text.strip():
        return lambda record: True
    # Imported here because completion has no need of lark.
    from nnrpdump.filters.conditions import matcher
    from nnrpdump.filters.syntax import parse

    return matcher(parse(text))
