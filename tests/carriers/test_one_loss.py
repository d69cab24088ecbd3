"""Whichever packet the capture misses, the loss is reported if it cost a frame, and no peer is blamed."""

import pytest

from tests.carriers.quic_peers import Quic
from tests.carriers.tls_peers import Tls
from tests.carriers.websocket_peers import websocket
from tests.carriers.wire import pieces, read, talk, tcp, without

TALK = talk(2, b"x" * 1500)
each_pace = pytest.mark.parametrize("step", [1000, 10**8])


def assert_fair(got):
    assert set(got.turns) <= set(TALK)
    assert [rule for rule in got.rules if not rule.startswith("capture.")] == []
    assert got.turns == TALK or got.losses


@each_pace
@pytest.mark.parametrize("deflate", [None, {}], ids=str)
def test_websocket(deflate, step):
    turns = websocket(TALK, deflate)
    for lost in range(len(pieces(turns, 700))):
        assert_fair(read(tcp(turns, 700, {lost}), step=step))


@each_pace
@pytest.mark.parametrize("inside", [list, websocket])
@pytest.mark.parametrize("ciphers", [None, "ECDHE-ECDSA-AES128-GCM-SHA256"])
def test_tls(ciphers, inside, step):
    tls = Tls(ciphers).send(inside(TALK))
    for lost in range(len(pieces(tls.turns, 700))):
        assert_fair(read(tcp(tls.turns, 700, {lost}), tls.keys, step))


@each_pace
@pytest.mark.parametrize("own_streams", [False, True])
def test_quic(own_streams, step):
    quic = Quic().send(TALK, own_streams).close()
    for lost in range(len(quic.sent)):
        assert_fair(read(quic.packets(without(quic.sent, lost)), quic.keys, step))
