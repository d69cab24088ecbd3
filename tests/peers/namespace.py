"""A private network with only loopback in it: every port is free, and every packet is the test's own."""

import ctypes
import functools
import os
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self

PROJECT_ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 30
GRACE_SECONDS = 3

# A namespace lasts while a process is in it. This one ends with its stdin, so it cannot outlive its owner.
HOLDER = ("unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat")


@functools.cache
def why_unavailable() -> str | None:
    """A reason to skip a test, or None where namespaces work."""
    if sys.platform != "linux":
        return "network namespaces need Linux"
    if os.geteuid() != 0:
        return "network namespaces need root"
    for program in ("unshare", "nsenter", "ip"):
        if shutil.which(program) is None:
            return f"network namespaces need {program}, which is not installed"
    # Root in a container often lacks the capability.
    trial = subprocess.run(HOLDER, input="", capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    return f"cannot make a network namespace: {trial.stderr.strip()}" if trial.returncode else None


def wait_for_line(pipe: IO[str], containing: str, timeout: float = TIMEOUT_SECONDS) -> str:
    """Read up to the first line that holds some text, and return that line."""
    deadline = time.monotonic() + timeout
    seen = bytearray()
    while select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
        # Byte by byte and unbuffered, so that communicate() still gets all that follows.
        byte = os.read(pipe.fileno(), 1)
        if not byte:
            raise EOFError(f"output ended without {containing!r}: {seen.decode(errors='replace')!r}")
        seen += byte
        if byte == b"\n" and containing in (line := seen.splitlines()[-1].decode(errors="replace")):
            return line
    raise TimeoutError(f"no {containing!r} within {timeout} s: {seen.decode(errors='replace')!r}")


class Namespace:
    """Commands run from the project's root, with text output on pipes, unless Popen options say otherwise."""

    def __enter__(self) -> Self:
        if reason := why_unavailable():
            raise RuntimeError(reason)
        self._holder = subprocess.Popen(HOLDER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._processes = [self._holder]
        try:
            # Until then the holder may still be in the host's network, and so would whatever joins it.
            wait_for_line(self._holder.stdout, "up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        while self._processes:
            with self._processes.pop() as process:
                process.terminate()
                try:
                    process.wait(GRACE_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread in, and with it the sockets and threads that it makes."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self._holder.pid}/ns/net") as private:
            _enter(private)
            try:
                yield
            finally:
                _enter(home)

    def start(self, *command: str | Path, **options: Any) -> subprocess.Popen:
        """Start a command, to be ended with the namespace. nsenter execs it, so signals reach it directly."""
        if self._holder.poll() is not None:
            raise RuntimeError("the namespace has ended")
        defaults = {
            "cwd": PROJECT_ROOT,
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        }
        process = subprocess.Popen(
            ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net", "--", *command], **(defaults | options)
        )
        self._processes.append(process)
        return process

    def run(
        self, *command: str | Path, timeout: float = TIMEOUT_SECONDS, **options: Any
    ) -> subprocess.CompletedProcess:
        return finish(self.start(*command, **options), timeout)


def _enter(namespace: IO[str]) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")


def finish(process: subprocess.Popen, timeout: float = TIMEOUT_SECONDS) -> subprocess.CompletedProcess:
    """Wait for a process to end by itself, and collect the rest of its output."""
    stdout, stderr = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
