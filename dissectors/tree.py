"""Field trees. They are built only when shown, and their leaves cover every byte of the frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dissectors import text
from dissectors.findings import Finding
from dissectors.protocol.layout import Field, Layout


@dataclass(slots=True)
class Node:
    label: str
    path: str  # `meta.flags`, `body.payloads[0].length`; findings attach by it
    offset: int  # in the frame
    size: int
    text: str = ""  # the value in words; printable
    children: list["Node"] = field(default_factory=list)  # they tile this node's bytes
    lines: list[str] = field(default_factory=list)  # more about a leaf: its bits, its text, its JSON; printable
    declared: Field | None = None
    findings: list[Finding] = field(default_factory=list)
    link: int | None = None  # the number of a frame that this node points to

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def field_nodes(layout: Layout, values: Iterable[int], path: str, offset: int, names: bool) -> list[Node]:
    return [
        Node(
            declared.name,
            f"{path}.{declared.name}",
            offset + declared.offset,
            declared.size,
            text.describe(declared, value, names),
            lines=_bit_lines(declared, value),
            declared=declared,
        )
        for declared, value in zip(layout.fields, values, strict=True)
    ]


def _bit_lines(declared: Field, value: int) -> list[str]:
    registry = declared.registry
    if not (registry and registry.is_bits):
        return []
    shown = registry.mask | value
    width = -(-shown.bit_length() // 4) * 4
    lines = []
    for bit in range(shown.bit_length()):
        if shown >> bit & 1:
            digits = f"{'.' * (width - bit - 1)}{value >> bit & 1}{'.' * bit}"
            picture = " ".join(digits[at : at + 4] for at in range(0, width, 4))
            lines.append(f"{picture} {registry.names.get(1 << bit, 'reserved' if registry.closed else 'unnamed')}")
    return lines
