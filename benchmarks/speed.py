"""Times nnrpdump beside tshark with a Lua dissector, as a Markdown table: python -m benchmarks.speed"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import peer, workloads
from benchmarks.measure import NNRPDUMP, measure

_RUNS = 3
_COMMANDS = {"stream": ["read", "check", "read -T json", "read -Y 'type == ABORT'", "stats"], "bulk": ["read", "check"]}
_SAMPLE = Path(__file__).parent.parent / "captures" / "stream.pcap"


def main(folder: str) -> None:
    lua = Path(folder, "peer.lua")
    lua.write_text(peer.source())
    print("| Workload | Command | nnrpdump | tshark with Lua | Ratio |\n|---|---|---|---|---|")
    for kind, commands in _COMMANDS.items():
        path = f"{folder}/{kind}.pcap"
        frames = workloads.write(kind, path)
        if len(subprocess.check_output([*NNRPDUMP, "read", path, "-e", "type"]).split()) != frames:
            sys.exit(f"{kind}: read did not list the {frames} frames")
        theirs = measure(["tshark", "-n", "-X", f"lua_script:{lua}", "-Y", "peer", "-r", path], _RUNS).seconds
        for command in commands:
            ours = measure([*NNRPDUMP, *shlex.split(command), path], _RUNS).seconds
            print(f"| {kind}, {frames:,} frames | `{command}` | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f} |")
    small = measure([*NNRPDUMP, "read", str(_SAMPLE)], 20).seconds
    floor = measure([sys.executable, "-c", "import click"], 20).seconds
    print(f"\nStart-up: {small * 1000:.0f} ms for a small capture, {small / floor:.1f} times `import click`.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
