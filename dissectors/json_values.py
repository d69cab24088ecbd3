"""Field values as the JSON records hold them."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from dissectors.protocol.layout import Field, Layout, Values


def _converter(field: Field, names: bool) -> Callable[[int], Any] | None:
    if field.type == "u64":
        return str
    registry = field.registry
    if registry is None or not names:
        return None
    if registry.is_bits:
        return lru_cache(256)(lambda value: tuple(registry.flags(value)))
    return lru_cache(256)(lambda value: registry.names.get(value, value))


@cache
def fields_to_json(layout: Layout, names: bool) -> Callable[[Values], dict[str, Any]]:
    """A function from the layout's values to their JSON object. Flags come as tuples, which encode as lists."""
    keys = tuple(layout.by_name)
    converters = [(field.name, field.index, _converter(field, names)) for field in layout.fields]
    conversions = [(key, index, convert) for key, index, convert in converters if convert]

    def to_json(values: Values) -> dict[str, Any]:
        fields: dict[str, Any] = dict(zip(keys, values))  # noqa: B905
        for key, index, convert in conversions:
            fields[key] = convert(values[index])
        return fields

    return to_json
