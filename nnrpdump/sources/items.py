"""What a source yields."""

from collections.abc import Iterable
from typing import NamedTuple

from dissectors.carriers.network import Packet
from dissectors.findings import Finding
from dissectors.records import EventKind


class Secrets(NamedTuple):
    key_log: bytes


class Fault(NamedTuple):
    """Something wrong with the source itself, such as a cut file or packets that the kernel dropped."""

    kind: EventKind
    text: str
    finding: Finding


class Dump(NamedTuple):
    """NNRP bytes with no packets around them."""

    chunks: Iterable[bytes]


class Conversation(NamedTuple):
    """Both directions' bytes in the order sent, as (side, bytes), with no packets around them."""

    turns: list[tuple[int, bytes]]


# An empty list of packets says that a live source has gone quiet.
Item = list[Packet] | Secrets | Fault | Dump | Conversation


class Damaged(Exception):
    """The input cannot be read beyond this point. The message completes a sentence that starts with its name."""
