"""Lets SIGTERM and SIGHUP unwind the program, as Ctrl-C does, so that no half-written file is left behind."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Terminated(KeyboardInterrupt):
    """What is kept after Ctrl-C is kept after these too."""


@contextmanager
def deferred_termination() -> Iterator[None]:
    """The signal takes its course when the block has been left. One that is ignored or handled stays so."""
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        # `timeout` signals twice, and the second must not interrupt the cleaning up.
        if not received:
            received.append(number)
            raise _Terminated

    may_handle = threading.current_thread() is threading.main_thread()
    fatal = [number for number in _SIGNALS if may_handle and signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
