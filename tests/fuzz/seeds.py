"""Samples for the targets that no bundled capture serves."""

import json
import struct

from dissectors.protocol.catalogue import TYPES
from tests.carriers import wire
from tests.fuzz.carriers import TALK, joined
from tests.support import ROOT, frame

FILTERS = [
    b"type == CANCEL && reason_code in {superseded, shutdown}",
    b'meta.flags & 1 or body contains "sky\\x21" or !(severity == error)',
    b'rule matches "^(op|frame)\\\\.[a-z]+" xor length + 4 * 2 >= 0x48 % 7',
    b"time_relative > 0.5 and op in {1..9, 562} and header.flags != 0b11",
    b'len(body) > 3 and upper(type) ~ r"PUSH" and body[0:2] == 4e:4e',
    b'time > "2026-01-01 10:00:00" || src == "127.0.0.1:4433" || all session_id === 7',
]
ASSIGNMENTS = [
    b"type=CANCEL\nop=0x10\nheader.flags=[ack_required|0x80]",
    b"reason_code=superseded\nnnrp.meta.flags=1,2\nsession_id='9'",
    b"body=hello\npayload_frame_count=2",
    b"body.hex=00ff",
]
_TRANSPORTS = [
    {"name": "tcp", "endpoint": "127.0.0.1:1", "tls": True, "security": {"certificate_der_path": "a.der"}},
    {"name": "ipc", "endpoint": "unix:///a"},
]
RELAY_SETTINGS = [
    b"tcp://127.0.0.1:4433",
    b"wss://[::1]:8/a?b=%20",
    b"unix://~/a.sock",
    b"quic://4433",
    json.dumps({"wire_conformance": {"transports": _TRANSPORTS}}).encode(),
]


def every_type():
    return [frame(name, 7, 1) for name in TYPES]


def pcapngs():
    yield (ROOT / "tests" / "encode" / "fixtures" / "written-0.1.pcapng").read_bytes()
    for order in "<>":

        def block(kind, layout, *values, data=b"", order=order):
            content = struct.pack(order + layout, *values) + data + bytes(-len(data) % 4)
            length = struct.pack(order + "I", len(content) + 12)
            return struct.pack(order + "I", kind) + length + content + length

        hello, answer, opening = wire.tcp(TALK[:3])[2:5]
        yield b"".join(
            [
                block(0x0A0D0D0A, "IHHq", 0x1A2B3C4D, 1, 0, -1),
                block(1, "HxxI HHB3x HHq 4x", 101, 0, 9, 1, 9, 14, 8, 1000),
                block(10, "II", 0x544C534B, 4, data=b"#key"),
                block(6, "5I", 0, 1, 1, len(hello), len(hello), data=hello),
                block(2, "HH4I", 0, 0, 1, 2, len(answer), len(answer), data=answer),
                block(3, "I", len(opening), data=opening),
            ]
        )


def hex_texts():
    data = frame("PING") + frame("CANCEL", body=bytes(48))
    rows = [(at, data[at : at + 16]) for at in range(0, len(data), 16)]
    packet = wire.tcp([(0, data)])[2]
    texts = [
        data.hex(),
        repr(data),
        str(list(data)),
        "char peer0_0[] = { /* Packet 4 */\n" + ", ".join(map(hex, data)) + " };",
        "\n".join(f"{at:08x}: {row.hex(' ', -2)}  ...." for at, row in rows),
        "\n".join(f"{indent}{at:08X}  {row.hex(' ')}" for indent in ("", "    ") for at, row in rows),
        "\n".join(f"{at:07o} {row.hex(' ')}" for at, row in rows[:-2]) + f"\n*\n{len(data):07o}",
        "\n".join(f"\t0x{at:04x}:  {packet[at : at + 16].hex(' ', -2)}" for at in range(0, len(packet), 16)),
    ]
    return [*(text.encode() for text in texts), texts[0].encode("utf-16")]


def packets():
    """A part's flags choose its link type, in the order of the target's."""
    from scapy.contrib.geneve import GENEVE
    from scapy.layers.inet import IP, TCP, UDP, fragment
    from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop, fragment6
    from scapy.layers.l2 import GRE, CookedLinux, CookedLinuxV2, Dot1Q, Ether, Loopback
    from scapy.layers.vxlan import VXLAN

    # With every address stated, scapy asks the network for none.
    ether, outer = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02"), IP(src="192.0.2.8", dst="192.0.2.9")
    talk = [IP(packet) for packet in wire.tcp(TALK[:3], 70)]
    six = [
        IPv6(src=f"2001:db8::{each.src[-1]}", dst=f"2001:db8::{each.dst[-1]}") / IPv6ExtHdrHopByHop() for each in talk
    ]
    wrappers = [
        (0, ether / Dot1Q()),
        (0, ether / outer / GRE(key_present=1)),
        (0, ether / outer / UDP() / VXLAN(flags=8) / ether),
        (0, ether / outer / UDP(dport=6081) / GENEVE(proto=0x6558) / ether),
        (2, Loopback(type=2)),
        (3, CookedLinux()),
        (4, CookedLinuxV2()),
    ]
    for link, wrapper in wrappers:
        yield joined((link, bytes(wrapper / each)) for each in talk)
    yield joined((1, bytes(piece)) for each in talk for piece in fragment(each, 48))
    whole = [head / IPv6ExtHdrFragment(id=n) / each[TCP] for n, (head, each) in enumerate(zip(six, talk, strict=True))]
    yield joined((1, bytes(piece)) for each in whole for piece in fragment6(each, 104))
