"""The peers work with nothing between them, so a failure in a live test is nnrpdump's."""

import os

import pytest

from tests.peers import CARRIERS, CLIENT_FRAMES, SERVER_FRAMES
from tests.peers.certificate import make_credentials
from tests.peers.launch import loopback_url, run_client, start_server
from tests.peers.namespace import Namespace, finish, why_unavailable

pytestmark = pytest.mark.skipif(why_unavailable() is not None, reason=why_unavailable() or "")

# The native runtime deals with these itself, and never shows them to the application.
HIDDEN_FRAMES = {"CLIENT_HELLO", "SERVER_HELLO_ACK", "SESSION_OPEN", "SESSION_OPEN_ACK", "SESSION_CLOSE_ACK"}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_conversation_completes(carrier, tmp_path):
    url = loopback_url(carrier, tmp_path)
    credentials = make_credentials(tmp_path)
    with Namespace() as namespace:
        process = start_server(namespace, url, credentials)
        client = run_client(namespace, url, credentials)
        assert client.returncode == 0, client.stderr
        server = finish(process)
    assert server.returncode == 0, server.stderr
    assert client.stdout.split() == [name for name in SERVER_FRAMES if name not in HIDDEN_FRAMES]
    assert server.stdout.split() == [name for name in CLIENT_FRAMES if name not in HIDDEN_FRAMES]


def test_one_server_answers_chat_clients_in_turn(tmp_path):
    url = loopback_url("tcp", tmp_path)
    with Namespace() as namespace:
        server = start_server(namespace, url, conversation="openai", clients=2)
        for _ in range(2):
            client = run_client(namespace, url, conversation="openai")
            assert client.returncode == 0, client.stderr
        assert finish(server).returncode == 0


def test_namespace_is_private_and_ends_its_processes():
    with Namespace() as namespace:
        inside = namespace.run("readlink", "/proc/self/ns/net").stdout.strip()
        sleeper = namespace.start("sleep", "60")
    assert inside.startswith("net:")
    assert inside != os.readlink("/proc/self/ns/net")
    assert sleeper.returncode is not None
