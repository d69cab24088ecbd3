"""Shows how time and memory grow with ten times the input: python -m benchmarks.growth [WORKLOAD...]"""

import sys
import tempfile

from benchmarks.measure import NNRPDUMP, make_workload, measure
from benchmarks.workloads import WORKLOADS

_COMMANDS = ("check", "read", "stats")
_INCONCLUSIVE = 3


def main(folder: str, kinds: list[str]) -> None:
    print("| Workload | " + " | ".join(f"`{command}`" for command in _COMMANDS) + " |\n|---|---|---|---|")
    for kind in kinds:
        paths = f"{folder}/small.pcap", f"{folder}/large.pcap"
        for path, scale in zip(paths, (0.1, 1), strict=True):
            make_workload(kind, path, scale)
        cells = []
        for command in _COMMANDS:
            small, large = (measure([*NNRPDUMP, command, path], 1, (0, _INCONCLUSIVE)) for path in paths)
            cells.append(f"{small.megabytes:.0f} → {large.megabytes:.0f} MB, ×{large.seconds / small.seconds:.1f}")
        print(f"| {kind}: {WORKLOADS[kind].about} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, sys.argv[1:] or list(WORKLOADS))
