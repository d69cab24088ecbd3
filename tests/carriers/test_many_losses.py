"""However many QUIC packets of a lawful conversation the capture misses, that is reported and no peer is blamed."""

import random

import pytest

from tests.across.honest_peers import honest_turns
from tests.carriers.quic_peers import Quic
from tests.carriers.wire import read_live, talk, without

HANDSHAKE, CLOSE = 5, 4  # datagrams at either end that are always captured
each_layout = pytest.mark.parametrize("own_streams", [False, True])
each_pace = pytest.mark.parametrize("step", [1000, 10**8])


def connection(own_streams):
    return Quic(alpn_protocols=["nnrp/1"] if own_streams else None)


def assert_fair(quic, turns, lost, step):
    got = read_live(quic.packets(without(quic.sent, *lost)), quic.keys, step)
    assert [rule for rule in got.rules if not rule.startswith("capture.")] == [], lost
    assert sorted(got.turns) == sorted(turns) or got.losses, lost


@each_pace
@each_layout
@pytest.mark.parametrize("length", [1, 2, 3, 5])
@pytest.mark.parametrize("send", [Quic.send, Quic.answer_at_once])
def test_a_run_that_takes_its_own_acknowledgements_along(send, length, own_streams, step):
    turns = talk(3)
    quic = send(connection(own_streams), turns, own_streams).close()
    for start in range(HANDSHAKE, len(quic.sent) - CLOSE - length):
        assert_fair(quic, turns, range(start, start + length), step)


@each_pace
@each_layout
@pytest.mark.parametrize("seed", range(4))
def test_scattered_losses(seed, own_streams, step):
    rng, turns = random.Random(seed), honest_turns(seed, 200)
    quic = connection(own_streams).answer_at_once(turns, own_streams).close()
    for count in (2, 4, 8, 16):
        assert_fair(quic, turns, rng.sample(range(HANDSHAKE, len(quic.sent) - CLOSE), count), step)
