"""Makes up the TCP packets that carry frames into a capture file, whatever carried them at first."""

import struct
from dataclasses import replace
from ipaddress import ip_address

from dissectors.carriers import provenance
from dissectors.carriers.network import ETHERNET
from dissectors.carriers.tcp_half import ACK, FIN, RST, SEQ_MASK, SYN
from dissectors.protocol.message import CLIENT
from dissectors.records import Connection, Event, Frame, Record
from nnrpdump.writing.containers import PacketWriter

_PUSH = 0x08
_WINDOW_SCALE = bytes([1, 3, 3, 14])
_LOOPBACK = bytes([127, 0, 0, 1])
_Endpoint = tuple[bytes, int]


class Synthesizer:
    def __init__(self, writer: PacketWriter, *, excerpt: bool = False, segment_size: int = 32768) -> None:
        self.writer, self.excerpt, self.segment_size = writer, excerpt, segment_size
        self._wires: dict[Connection, Wire] = {}
        self._opened = 0

    def wire(self, conn: Connection, time: int | None) -> "Wire":
        """The connection's stand-in, opened at `time` if it is new."""
        if conn not in self._wires:
            described = replace(conn, excerpt=conn.excerpt or self.excerpt)
            self._wires[conn] = Wire(self.writer, described, self._opened, self.segment_size, time)
            self._opened += 1
        return self._wires[conn]

    def forget(self, conn: Connection) -> None:
        self._wires.pop(conn, None)

    def write(self, record: Record) -> None:
        """Frames are written whole, secrets included. Events come out as the faults and ends that they tell of."""
        if isinstance(record, Frame):
            self.wire(record.conn, record.time).send(record.side, record.wire, record.time)
        elif record.conn:
            self._write_event(record, record.conn)

    def _write_event(self, event: Event, conn: Connection) -> None:
        if event.kind == "end":
            if (wire := self._wires.pop(conn, None)) and event.side is not None:
                if event.outcome == "reset":
                    wire.reset(event.side, event.time)
                else:
                    wire.close(event.side, event.time)
                    wire.close(1 - event.side, event.time)
        elif event.side is not None and event.data:
            self.wire(conn, event.time).send(event.side, event.data, event.time)
        elif event.side is not None and event.kind in ("gap", "cut"):
            self.wire(conn, event.time).skip(event.side, max(event.size or 0, 2), event.time)


class Wire:
    """One made-up TCP connection."""

    def __init__(self, writer: PacketWriter, conn: Connection, index: int, segment_size: int, time: int | None) -> None:
        self.writer, self.segment_size = writer, segment_size
        client = int(conn.roles[1] == CLIENT)
        self.endpoints = _endpoints(conn, client, index)
        # Each connection starts elsewhere, so that one which reuses another's ports is told apart from it.
        self.seq = [(index * 0x9E3779B1 + side * 0x40000000) & SEQ_MASK for side in (0, 1)]
        comment = f"nnrpdump: stands for a {conn.transport or 'raw'} connection"
        self._segment(client, SYN, time, options=provenance.option(conn, client) + _WINDOW_SCALE, comment=comment)
        self._segment(1 - client, SYN | ACK, time, options=_WINDOW_SCALE)
        self._segment(client, ACK, time)

    def send(self, side: int, data: bytes, time: int | None) -> None:
        for start in range(0, len(data), self.segment_size):
            self._segment(side, ACK | _PUSH, time, data[start : start + self.segment_size])

    def skip(self, side: int, size: int, time: int | None) -> None:
        """Leaves a hole, which the peer acknowledges."""
        self.seq[side] = (self.seq[side] + size) & SEQ_MASK
        self._segment(1 - side, ACK, time)

    def close(self, side: int, time: int | None) -> None:
        self._segment(side, FIN | ACK, time)

    def reset(self, side: int, time: int | None) -> None:
        self._segment(side, RST | ACK, time)

    def _segment(
        self, side: int, flags: int, time: int | None, data: bytes = b"", options: bytes = b"", comment: str = ""
    ) -> None:
        (source, source_port), (target, target_port) = self.endpoints[side], self.endpoints[1 - side]
        ack, words = self.seq[1 - side] if flags & ACK else 0, 5 + len(options) // 4
        tcp = struct.pack(">HHIIBBH", source_port, target_port, self.seq[side], ack, words << 4, flags, 0xFFFF)
        tail = bytes(2) + options + data
        length = len(tcp) + 2 + len(tail)
        tcp += _checksum(source + target + struct.pack(">HH", 6, length) + tcp + tail) + tail
        if len(source) == 4:
            ip = struct.pack(">BxH2xHBB", 0x45, 20 + length, 0x4000, 64, 6)
            ip = b"\x08\x00" + ip + _checksum(ip + source + target)
        else:
            ip = b"\x86\xdd" + struct.pack(">IHBB", 6 << 28, length, 6, 64)
        packet = bytes(12) + ip + source + target + tcp
        self.writer.write((time, ETHERNET, packet, len(packet)), comment)
        self.seq[side] = (self.seq[side] + len(data) + bool(flags & (SYN | FIN))) & SEQ_MASK


def _checksum(data: bytes) -> bytes:
    """The Internet checksum: summing 16-bit words with carry is taking the remainder by 0xffff."""
    return (-int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def _endpoints(conn: Connection, client: int, index: int) -> list[_Endpoint]:
    known = [parsed for endpoint in conn.endpoints if (parsed := _parse(endpoint))]
    if len(known) == 2 and len(known[0][0]) == len(known[1][0]) and known[0] != known[1]:
        return known
    host, port = divmod(index, 16384)
    made_up = [((int.from_bytes(_LOOPBACK) + host).to_bytes(4), 49152 + port), (_LOOPBACK, 4433)]
    return made_up[::-1] if client else made_up


def _parse(endpoint: str | None) -> _Endpoint | None:
    host, _, port = (endpoint or "").rpartition(":")
    try:
        return (ip_address(host.strip("[]")).packed, int(port)) if 0 <= int(port) <= 0xFFFF else None
    except ValueError:
        return None
