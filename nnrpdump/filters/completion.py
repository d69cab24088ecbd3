"""Completes the last word of a filter that is still being typed, and so need not parse."""

import re
from collections.abc import Iterable

from nnrpdump.fields import PREFIX, all_fields, find_field
from nnrpdump.filters.constants import names_of

FUNCTIONS = ("len", "count", "lower", "upper", "string", "abs", "min", "max")
OPERATOR_WORDS = ("and", "or", "xor", "in", "contains", "matches", "not", "eq", "ne", "lt", "le", "gt", "ge")

_WORD = r"[\w.-]"
_CLOSED_STRING = r'"(?:[^"\\]|\\.)*"'
_COMPARISON = r"[=!]==?|[<>]=?|\b(?:eq|ne|[gl][te]|contains)\s"
# A field, then what leads to one of its values.
_BEFORE_VALUE = re.compile(
    rf"(?<!{_WORD})({_WORD}+)\s*(?:(?:&(?!&)[\w\s|({{}})]*)?(?:{_COMPARISON})|&(?!&)(?:[\w\s({{]*\|(?!\|))*[\s({{]*"
    rf'|\s(?:not\s+)?in\s*\{{[^}}]*?)\s*"?$'
)
_BEFORE_OPERAND = re.compile(r"(?:^|[^\w\s\"\])}]|\b(?:and|or|xor|not|any|all))\s*$")
_CONTEXT = 400  # characters before the word that are looked at


def last_word(text: str) -> str:
    """The part of the text that a completion replaces."""
    return re.split(r"[^\w.-]|\.\.", text)[-1]


def complete(text: str) -> list[str]:
    """The words that can stand in place of the last one: fields, values or operators, as the place demands."""
    word = last_word(text)
    before = re.sub(_CLOSED_STRING, "0 ", text.removesuffix(word))[-_CONTEXT:].lower()
    if (match := _BEFORE_VALUE.search(before)) and (field := find_field(match[1])):
        names = names_of(field)
        may_be_field = word and not names and not before.endswith('"')
        return complete_field(word) if may_be_field else starting_with(word, sorted(names))
    if '"' in before:
        return []
    if _BEFORE_OPERAND.search(before):
        return complete_field(word) + starting_with(word, (f"{name}(" for name in FUNCTIONS))
    return starting_with(word, OPERATOR_WORDS)


def complete_field(word: str) -> list[str]:
    prefix = PREFIX if word.lower().startswith(PREFIX) else ""
    names = sorted(all_fields(), key=lambda name: ("." in name, name))
    return starting_with(word, (prefix + name for name in names))


def starting_with(word: str, choices: Iterable[str]) -> list[str]:
    return [choice for choice in choices if choice.lower().startswith(word.lower())]
