"""Runs a whole process with its output thrown away, and measures it."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

NNRPDUMP = [sys.executable, "-m", "nnrpdump"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def measure(command: Sequence[str], runs: int = 1, allowed_exits: Sequence[int] = (0,)) -> Cost:
    """The fastest of `runs`."""
    costs = []
    for _ in range(runs):
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        costs.append(Cost(time.perf_counter() - started, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime))
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in allowed_exits:
            sys.exit(f"{' '.join(command)} exited {child.returncode}")
    return min(costs)


def make_workload(kind: str, path: str, scale: float = 1) -> int:
    """In a process of its own, as a child's peak memory starts from its parent's. Returns the number of frames."""
    command = [sys.executable, "-m", "benchmarks.workloads", kind, path, str(scale)]
    return int(subprocess.check_output(command).split()[0])
