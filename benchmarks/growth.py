"""Shows how time and memory grow with ten times the input: python -m benchmarks.growth [WORKLOAD...] [--scale N]"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import NNRPDUMP, Cost, make_workload, measure
from benchmarks.workloads import WORKLOADS

_COMMANDS = ("check", "read", "stats")
_INCONCLUSIVE = 3
_MOST_TIME_GROWTH, _MOST_MEMORY_GROWTH, _MOST_MEGABYTES = 12, 1.5, 120


def _cost(command: str, path: str) -> Cost:
    keys = ["--keylog", f"{path}.keys"] if Path(f"{path}.keys").exists() else []
    return measure([*NNRPDUMP, command, path, *keys], 1, (0, _INCONCLUSIVE))


def main(folder: str, kinds: list[str], scale: float) -> bool:
    """Prints a table, with what passes a bound in bold. Returns whether nothing does."""
    print("| Workload | " + " | ".join(f"`{command}`" for command in _COMMANDS) + " |\n|---|---|---|---|")
    all_hold = True
    for kind in kinds:
        paths = f"{folder}/{kind}-small.pcap", f"{folder}/{kind}-large.pcap"
        for path, share in zip(paths, (0.1, 1), strict=True):
            make_workload(kind, path, scale * share)
        cells = []
        for command in _COMMANDS:
            small, large = (_cost(command, path) for path in paths)
            slower = large.cpu_seconds / small.cpu_seconds
            most = min(_MOST_MEGABYTES, _MOST_MEMORY_GROWTH * small.megabytes)
            holds = slower <= _MOST_TIME_GROWTH and large.megabytes <= most
            all_hold &= holds
            cell = f"{small.megabytes:.0f} → {large.megabytes:.0f} MB, time ×{slower:.1f}"
            cells.append(cell if holds else f"**{cell}**")
        print(f"| {kind}: {WORKLOADS[kind].about} | {' | '.join(cells)} |", flush=True)
    return all_hold


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth")
    parser.add_argument("kinds", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies both sizes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(scratch, arguments.kinds or list(WORKLOADS), arguments.scale))
