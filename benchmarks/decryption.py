"""Times `check` on TLS and QUIC beside tshark decrypting the same: python -m benchmarks.decryption [SCALE]"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import peer
from benchmarks.measure import NNRPDUMP, measure
from benchmarks.workloads import WORKLOADS
from tests.carriers.quic_peers import Quic
from tests.carriers.tls_peers import Tls
from tests.carriers.wire import pcap, tcp

_RUNS = 3
_SIZES = {"stream": 2000, "bulk": 48}  # operations, and deltas of 1 MiB
_SEGMENT = 1448
_TYPE_FIELD = "peer.header.msg_type.u8"
# The yardstick listens on a TCP port. Inside TLS and QUIC, tshark looks in other tables.
_ALPN = {"tls": "nnrp/1-tcp", "quic": "nnrp/1"}
_REGISTER = f"""
DissectorTable.get("tcp.port"):remove(4433, peer)
DissectorTable.get("tls.port"):add(4433, peer)
DissectorTable.get("quic.proto"):add("{_ALPN["quic"]}", peer)
"""


def write(carrier: str, kind: str, stem: str, scale: float) -> int:
    """Writes STEM.pcap and STEM.keys, and returns the number of frames."""
    turns = list(WORKLOADS[kind].script(random.Random(1), 1, max(1, round(_SIZES[kind] * scale))))
    if carrier == "tls":
        tls = Tls(alpn=_ALPN[carrier]).send(turns)
        packets, keys = tcp(tls.turns, _SEGMENT), tls.keys
    else:
        quic = Quic(alpn_protocols=[_ALPN[carrier]]).send(turns).close()
        packets, keys = quic.packets(), quic.keys
    Path(f"{stem}.pcap").write_bytes(pcap(packets))
    Path(f"{stem}.keys").write_bytes(keys)
    return len(turns)


def main(folder: str, scale: float) -> None:
    lua, capture, keys = (Path(folder, f"run.{extension}") for extension in ("lua", "pcap", "keys"))
    lua.write_text(peer.source() + _REGISTER)
    tshark = ["tshark", "-n", "-X", f"lua_script:{lua}", "-o", f"tls.keylog_file:{keys}", "-r", str(capture)]
    ours = [str(capture), "--keylog", str(keys)]
    print("| Carrier | Workload | `check` | tshark with Lua | Ratio | tshark's frames |\n" + "|---" * 6 + "|")
    for carrier in _ALPN:
        for kind in _SIZES:
            frames = write(carrier, kind, f"{folder}/run", scale)
            if len(subprocess.check_output([*NNRPDUMP, "read", *ours, "-e", "type"]).split()) != frames:
                sys.exit(f"{carrier} {kind}: read did not list the {frames} frames")
            types = subprocess.check_output([*tshark, "-Tfields", "-e", _TYPE_FIELD], stderr=subprocess.DEVNULL)
            if not (shown := len(types.replace(b",", b" ").split())):
                sys.exit(f"{carrier} {kind}: tshark did not decrypt the capture")
            mine, theirs = (
                measure(command, _RUNS).seconds for command in ([*NNRPDUMP, "check", *ours], [*tshark, "-Y", "peer"])
            )
            workload = f"{kind}, {frames:,} frames, {capture.stat().st_size / 1e6:.0f} MB"
            cells = carrier.upper(), workload, f"{mine:.2f} s", f"{theirs:.2f} s", f"{theirs / mine:.1f}", f"{shown:,}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, float(sys.argv[1]) if sys.argv[1:] else 1)
