"""How the viewer binds keys."""

from textual.binding import Binding
from textual.keys import format_key


def key(keys: str, action: str, help: str, short: str = "") -> Binding:
    """`short` puts it in the bottom line.

    Only a priority binding is served before the next key is routed, so without it `/` and a filter typed straight
    after would race for the focus.
    """
    return Binding(keys, action, help, priority=True, tooltip=short)


def key_names(binding: Binding) -> list[str]:
    return [format_key(name) for name in binding.key.split(",")]
