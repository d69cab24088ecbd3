"""A registry: the names that a field's values or bits go by, and which other values are allowed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

REGISTRIES: dict[str, "Registry"] = {}
_NOTHING = range(0)


@dataclass(eq=False)
class Registry:
    name: str
    names: Mapping[int, str]  # keyed by value or, for bits, by mask
    is_bits: bool = False
    closed: bool = True  # an open registry names what it knows and forbids nothing
    private: range = _NOTHING
    unnamed_but_valid: range = _NOTHING
    values: dict[str, int] = field(init=False)
    mask: int = field(init=False)

    def __post_init__(self) -> None:
        self.values = {name: value for value, name in self.names.items()}
        self.mask = sum(self.names) if self.is_bits else 0
        REGISTRIES[self.name] = self

    def is_reserved(self, value: int) -> bool:
        if not self.closed:
            return False
        if self.is_bits:
            return bool(value & ~self.mask)
        return not (value in self.names or value in self.private or value in self.unnamed_but_valid)

    def flags(self, value: int) -> list[str | int]:
        """The set bits from the lowest up: a name where there is one, else the bit's mask."""
        return [self.names.get(1 << bit, 1 << bit) for bit in range(value.bit_length()) if value >> bit & 1]

    def label(self, value: int) -> str:
        """The value in words, or in digits where it has no name."""
        if self.is_bits:
            return self.names.get(value) or ",".join(
                [flag if isinstance(flag, str) else hex(flag) for flag in self.flags(value)]
            )
        return self.names.get(value) or (hex(value) if value in self.private else str(value))


def counted(names: str, start: int = 0) -> dict[int, str]:
    return dict(enumerate(names.split(), start))


def enum(name: str, names: str | Mapping[int, str], *, closed: bool = True) -> Registry:
    """An enumeration. A string lists the names from 0 up."""
    return Registry(name, counted(names) if isinstance(names, str) else names, closed=closed)


def bits(name: str, names: str, *, closed: bool = True) -> Registry:
    """A set of flags, named from bit 0 up."""
    return Registry(name, {1 << bit: flag for bit, flag in counted(names).items()}, is_bits=True, closed=closed)
