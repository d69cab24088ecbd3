"""The one interface between layers: a direction of a byte stream, with its losses and its end."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Protocol


class Loss(Enum):
    MISSED = auto()  # sent but not captured
    CUT = auto()  # in a packet that was saved only in part
    LATE = auto()  # the capture may have begun after the stream did; perhaps nothing is missing


class Ending(Enum):
    CLOSED = auto()  # by this direction's sender
    RESET = auto()  # by this direction's sender
    PEER_RESET = auto()  # the sender had no chance to finish
    INPUT = auto()  # the capture ended first
    STOPPED = auto()  # the user or a limit stopped the reading, which is nobody's fault


class Receiver(Protocol):
    def data(self, chunk: bytes) -> None:
        """The next bytes, never empty. The context's stamp says when they arrived."""

    def gap(self, size: int | None, loss: Loss) -> None:
        """Bytes are missing here; `size` of them, if that is known."""

    def end(self, ending: Ending) -> None:
        """Nothing follows. Called once."""


class Ignore:
    def data(self, chunk: bytes) -> None:
        pass

    def gap(self, size: int | None, loss: Loss) -> None:
        pass

    def end(self, ending: Ending) -> None:
        pass


IGNORE = Ignore()
Pair = tuple[Receiver, Receiver]  # by side
# Lets a layer step out of the way: it names its successors, or None once the connection is known to hold no NNRP.
Attach = Callable[[Pair | None], None]
