"""Output files that appear whole or not at all, for their owner only, and never in place of an input."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import BinaryIO

from dissectors.text import printable
from nnrpdump.errors import Error


@contextmanager
def safe_file(path: str, inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """`-` is stdout. A device or a pipe is written in place."""
    import tempfile

    if path == "-":
        if sys.stdout.isatty():
            raise Error("will not write binary data to a terminal; redirect it, or name a file")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if any(_is_same_file(path, each) for each in inputs):
        raise Error(f"{printable(path)} is also an input; write to another file")
    target, temporary = os.path.realpath(path), None
    try:
        if is_stream(path):
            handle = os.open(path, os.O_WRONLY)
        else:
            handle, temporary = tempfile.mkstemp(".part", f".{os.path.basename(target)}.", os.path.dirname(target))
    except OSError as error:
        raise Error(f"cannot write {printable(path)}: {error.strerror}") from None
    try:
        with open(handle, "wb") as file:
            yield file
        if temporary:
            os.replace(temporary, target)
    finally:
        if temporary:
            with suppress(FileNotFoundError):
                os.unlink(temporary)


@contextmanager
def whole_file(path: str, inputs: Iterable[str] = (), *, text: bool = False) -> Iterator[BinaryIO]:
    """As `safe_file`, but it can be sought in, and a pipe too gets everything or nothing."""
    import shutil
    import tempfile

    with nullcontext(sys.stdout.buffer) if text and path == "-" else safe_file(path, inputs) as file:
        if not is_stream(path):
            yield file
            return
        with tempfile.TemporaryFile() as spool:
            yield spool
            spool.seek(0)
            shutil.copyfileobj(spool, file)


def is_stream(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path))


def _is_same_file(path: str, other: str) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(0) if other == "-" else os.stat(other))
    except OSError:
        return False
