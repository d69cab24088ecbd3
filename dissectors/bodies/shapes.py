"""The objects and lists that a body's JSON is made of."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from dissectors import text
from dissectors.bodies import content
from dissectors.json_values import EncodeError, fields_from_json, fields_to_json
from dissectors.protocol.layout import Layout, Values

Json = dict[str, Any]
Implied = dict[str, int]  # metadata values that follow from a body


def object_of(value: object, keys: Collection[str], path: str) -> Json:
    if not isinstance(value, dict):
        raise EncodeError(path, f"expected an object, with keys among {', '.join(keys)}")
    if "masked" in value:
        raise EncodeError(path, "is masked; read the capture with --show-secrets to get its bytes")
    for key in value:
        if key not in keys:
            hint = text.suggestion(str(key), keys) or f"; expected one of {', '.join(keys)}"
            raise EncodeError(f"{path}.{key}", f"no such key{hint}")
    return value


def items_of(owner: Json, key: str, path: str) -> Iterator[tuple[Any, str]]:
    """Each item of an optional list, with its path."""
    items = owner.get(key, ())
    if not isinstance(items, list | tuple):
        raise EncodeError(f"{path}.{key}", "expected a list")
    return ((item, f"{path}.{key}[{index}]") for index, item in enumerate(items))


def content_of(value: object, path: str) -> bytes:
    return content.from_json(object_of(value, content.KEYS, path), path)


def entry_of(value: object, layout: Layout, others: Collection[str], path: str) -> tuple[Json, dict[str, int]]:
    """An object that holds a layout's fields beside other keys. Returns it, and the fields that it states."""
    entry = object_of(value, [*layout.by_name, *others], path)
    return entry, fields_from_json(layout, {key: entry[key] for key in entry if key in layout.by_name}, path)


def only_one(entry: Mapping[str, Any], key: str, rivals: Collection[str], path: str) -> None:
    for rival in rivals:
        if rival != key and rival in entry:
            raise EncodeError(path, f"has both {key} and {rival}; keep one")


@cache
def _reserved(layout: Layout) -> list[str]:
    return [field.name for field in layout.fields if field.must_be_zero]


def entry_to_json(layout: Layout, fields: Values, names: bool, computed: Collection[str] = ()) -> Json:
    """Leaves out what is `computed` from the content, and reserved fields that are 0."""
    entry = fields_to_json(layout, names)(fields)
    for name in computed:
        del entry[name]
    for name in _reserved(layout):
        if not entry[name]:
            del entry[name]
    return entry
