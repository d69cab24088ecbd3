"""Runs a whole process with its output thrown away, and measures it."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

NNRPDUMP = [sys.executable, "-m", "nnrpdump"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def measure(command: Sequence[str], runs: int = 1, allowed_exits: Sequence[int] = (0,)) -> Cost:
    """The fastest of `runs`. A child's peak memory starts from its parent's, so a small process is the parent."""
    costs = []
    for _ in range(runs):
        code, *cost = map(float, subprocess.check_output([sys.executable, __file__, *command]).split())
        if code not in allowed_exits:
            sys.exit(f"{' '.join(command)} exited {code:.0f}")
        costs.append(Cost(*cost))
    return min(costs)


def _report(command: list[str]) -> None:
    started = time.perf_counter()
    code = subprocess.call(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(code, *Cost(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime))


def cost_so_far(pid: int) -> Cost:
    """Of a process that is still running."""
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return Cost(0, int(peak) / 1024, (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"))


if __name__ == "__main__":
    _report(sys.argv[1:])
