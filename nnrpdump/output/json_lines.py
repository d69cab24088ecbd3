"""JSON Lines that are safe on a terminal."""

import re
from collections.abc import Iterable

import msgspec

_encode_lines = msgspec.json.Encoder().encode_lines
# JSON lets these stand bare in a string, but a terminal would obey them: DEL, C1, line and direction controls.
_CONTROLS = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def json_lines(values: Iterable[object]) -> bytes:
    data = _encode_lines(values)
    if data.isascii() and b"\x7f" not in data:
        return data
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
