"""Turns a fuzzer's bytes into traffic. An input is parts, each a byte of flags and then data."""

from unittest import mock

from aioquic.quic.crypto import CryptoContext, CryptoPair
from aioquic.tls import CipherSuite, hkdf_expand_label
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256

from tests.carriers import wire
from tests.carriers.quic_peers import Quic
from tests.carriers.tls_peers import Tls
from tests.carriers.websocket_peers import NO_TAKEOVER, websocket
from tests.support import C, S

BREAK = b"\xfe~\xfd"
SIDE, LOST, LATE, STAGE = 0x01, 0x02, 0x04, 0x30
CLEAR, EARLY, HANDSHAKE, TRAFFIC = 0x00, 0x10, 0x20, 0x30
TALK = wire.talk(1)
_LABELS = {EARLY: "EARLY_TRAFFIC_SECRET", HANDSHAKE: "HANDSHAKE_TRAFFIC_SECRET", TRAFFIC: "TRAFFIC_SECRET_0"}
_SUITE = CipherSuite(0x1301)
_IDS = b"client's", b"server's"


def joined(turns):
    return BREAK.join(bytes([flags]) + data for flags, data, *_ in turns)


def parts(data):
    return [(part[0], part[1:]) for part in data.split(BREAK) if len(part) > 1]


def over_tcp(turns):
    lost = {index for index, (flags, _) in enumerate(turns) if flags & LOST}
    late = 0 if turns and turns[0][0] & LATE else None
    return wire.tcp([(flags & SIDE, data) for flags, data in turns], lose=lost, first=late)


def over_udp(turns):
    return [wire.udp(flags & SIDE, data, client_port=50000 + (flags & LATE)) for flags, data in turns]


def http_seeds():
    post = (C, b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n")
    answer = (S, b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
    tunnel = (C, b"CONNECT a:1 HTTP/1.1\r\n\r\n"), (S, b"HTTP/1.1 200 Connection established\r\n\r\n")
    sockets = [websocket(TALK, deflate, size) for deflate in (None, {}, NO_TAKEOVER) for size in (None, 90)]
    late = [[(flags | LATE, data) for flags, data in turns[2:]] for turns in sockets]
    return map(joined, [*sockets, *late, [post, answer, *sockets[0]], [*tunnel, *TALK]])


def tls_seeds():
    """The first part is the key log."""
    for ciphers in (None, "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-CHACHA20-POLY1305"):
        tls = Tls(ciphers).send(TALK)
        yield joined([(0, tls.keys), *tls.turns])


def quic_seeds():
    """The first part is the key log."""
    for retry in (False, True):
        quic = Quic(retry).send(TALK, retry).close()
        yield joined([(0, quic.keys), *quic.sent])


def _secret(flags):
    return bytes([flags & (SIDE | STAGE)]) * 32


def _key_log(client_random):
    return "".join(
        f"{role}_{label} {client_random.hex()} {_secret(side | stage).hex()}\n"
        for side, role in enumerate(("CLIENT", "SERVER"))
        for stage, label in _LABELS.items()
    ).encode()


def sealed_records(turns):
    """Encrypts each part that names a stage as one TLS 1.3 record, so that any plaintext gets past the cipher."""
    sealed, numbers = [], {}
    for flags, data in turns:
        if flags & STAGE:
            secret = _secret(flags)
            number = numbers[secret] = numbers.get(secret, -1) + 1
            key, iv = (
                hkdf_expand_label(SHA256(), secret, name, b"", size) for name, size in ((b"key", 16), (b"iv", 12))
            )
            header = b"\x17\x03\x03" + (len(data) + 16).to_bytes(2)
            data = header + AESGCM(key).encrypt((int.from_bytes(iv) ^ number).to_bytes(12), data, header)
        sealed.append((flags, data))
    return over_tcp(sealed), _key_log(turns[0][1][11:43] if turns else b"")


def record_seeds():
    (_, hello), (_, answer), *_ = Tls().turns
    answer = answer[: 5 + int.from_bytes(answer[3:5])].replace(b"\x13\x02\x00", b"\x13\x01\x00")
    finished, extensions = b"\x14\0\0\x20" + bytes(32) + b"\x16", b"\x08\0\0\x06\0\x04\0\x2a\0\0"
    opening = [(C, hello), (S, answer), (S | HANDSHAKE, extensions + finished), (C | HANDSHAKE, finished)]
    last = [(S | TRAFFIC, b"\x18\0\0\x01\0\x16"), (C | TRAFFIC, b"\x02\x28\x15\0\0")]
    for turns in (TALK, websocket(TALK)):
        traffic = [(side | TRAFFIC, data + b"\x17") for side, data in turns]
        yield joined([*opening, *traffic, *last])
        yield joined([opening[0], (C | EARLY, traffic[0][1]), *opening[1:], *traffic[1:]])


def sealed_packets(turns):
    """Encrypts each part, a packet number and frames, as one QUIC packet of its stage."""
    sealed = []
    for flags, data in turns:
        side, stage, frames = flags & SIDE, flags & STAGE, data[1:].ljust(3, b"\0")
        if stage:
            crypto = CryptoContext()
            crypto.setup(cipher_suite=_SUITE, secret=_secret(flags), version=1)
        else:
            crypto = CryptoPair()
            crypto.setup_initial(_IDS[S], side == C, 1)
        header = b"\x41" + _IDS[1 - side]
        if stage != TRAFFIC:
            header = bytes([0xC1 | stage, 0, 0, 0, 1, 8, *_IDS[1 - side], 8, *_IDS[side]]) + b"\0" * (not stage)
            header += (0x4000 | len(frames) + 18).to_bytes(2)
        sealed.append((flags, crypto.encrypt_packet(header + bytes([0, data[0]]), frames, data[0])))
    return over_udp(sealed), _key_log(turns[0][1][11:43] if turns else b"")


class _PlainQuic(Quic):
    """Keeps what it encrypts."""

    def __init__(self):
        self.plain = []
        super().__init__(cipher_suites=[_SUITE])

    def take(self, side):
        with mock.patch.object(CryptoContext, "encrypt_packet", autospec=True, side_effect=_ENCRYPT) as encrypt:
            datagrams = super().take(side)
        for (_, header, frames, number), _ in encrypt.call_args_list:
            stage = header[0] & STAGE if header[0] & 0x80 else TRAFFIC
            self.plain.append((side | stage, bytes([number]) + frames))
        return datagrams


_ENCRYPT = CryptoContext.encrypt_packet


def packet_seeds():
    return [joined(_PlainQuic().send(TALK, own_streams).close().plain) for own_streams in (False, True)]
