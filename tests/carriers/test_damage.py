"""No damage to any carrier's bytes raises an exception, or lets a wrong frame through a cipher."""

import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.carriers.quic_peers import Quic
from tests.carriers.tls_peers import Tls
from tests.carriers.websocket_peers import websocket
from tests.carriers.wire import pieces, read, talk, tcp, udp
from tests.support import C, S

TALK = talk(2)
seeded = settings(derandomize=True, max_examples=50, deadline=None)
seeds = st.integers(0, 1 << 32)


def damaged(rng, turns):
    turns = list(turns)
    for _ in range(rng.randint(1, 4)):
        index = rng.randrange(len(turns))
        side, data = turns[index][:2]
        at = rng.randrange(min(len(data), rng.choice([8, 60, 9999])) + 1)
        noise = rng.choice([rng.randbytes(rng.randint(1, 3)), b"\0", b"\xff", b"\x7f"])
        tail = rng.choice([data[at + len(noise) :]] * 4 + [b"", data[at:]])
        turns[index] = side ^ (rng.random() < 0.05), data[:at] + noise + tail
    return turns


def carried(rng, turns):
    size = rng.choice([5, 90, 60000])
    lost = rng.sample(range(len(pieces(turns, size))), rng.randint(0, 2))
    return tcp(turns, size, lost, rng.choice([None, None, rng.randrange(9)]), rng.choice([None, None, None, C, S]))


@cache
def session(kind):
    return Quic(retry=True).send(TALK, True).close() if kind == "quic" else Tls(kind).send(websocket(TALK))


@seeded
@given(seeds)
def test_http_and_websocket(seed):
    rng = random.Random(seed)
    before = [(C, b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n")]
    before += [(S, b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")]
    turns = before * rng.randrange(2) + websocket(TALK, rng.choice([None, {}]), rng.choice([None, 30]))
    assert len(read(carried(rng, damaged(rng, turns))).frames) <= len(TALK)


@pytest.mark.parametrize("ciphers", [None, "ECDHE-ECDSA-AES128-GCM-SHA256"])
@seeded
@given(seeds)
def test_tls(ciphers, seed):
    rng, tls = random.Random(seed), session(ciphers)
    got = read(carried(rng, damaged(rng, tls.turns)), rng.choice([tls.keys] * 5 + [None]))
    assert {data for _, data in got.turns} <= {data for _, data in TALK}


@seeded
@given(seeds)
def test_quic_packets(seed):
    rng, quic = random.Random(seed), session("quic")
    turns = [turn[:2] for turn in damaged(rng, quic.sent)]
    at = rng.randrange(len(turns))
    turns[at : at + 4] = turns[at : at + 4][::-1]
    got = read([udp(*turn) for turn in turns], rng.choice([quic.keys] * 5 + [None]), rng.choice([1000, 10**9]))
    assert set(got.turns) <= set(TALK)


@seeded
@given(seeds)
def test_quic_frames(seed):
    """Well-encrypted packets that hold nonsense."""
    rng, quic = random.Random(seed), session("quic")
    sent = quic.sent[:-1]
    for number in rng.sample(range(30, 60), 20):
        side = rng.choice([C, S])
        kinds = [*range(0x20), 0x30, 0x31, *range(8, 16), *range(8, 16)]
        frames = b"".join(
            bytes([rng.choice(kinds), *rng.choices([0, 0, 1, 2, 3, 6, 40, 63, 200], k=rng.randint(1, 5))])
            + rng.choice([b"", b"", TALK[4][1], TALK[4][1][:40]])
            for _ in range(3)
        )
        sent.append((side, quic.seal(side, number, frames), quic.port))
    got = read(quic.packets(sent), quic.keys, rng.choice([1000, 10**8]))
    assert got.turns[: len(TALK)] == TALK
