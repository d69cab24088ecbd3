"""The official SDK's peers through the relay."""

import asyncio
import json
import stat
import sys

import pytest

from tests.live.running import RELAY_PORT, SERVER_PORT, read_back, records_until, rules, start, start_proxy, stop, turns
from tests.peers import CARRIERS, CONVERSATION, ENCRYPTED_CARRIERS
from tests.peers.launch import loopback_url, run_client, start_server
from tests.peers.namespace import TIMEOUT_SECONDS, finish
from tests.support import frame, json_of, result, run, submit

MIXED = [("tcp", "ws"), ("wss", "unix"), ("quic", "tls"), ("unix", "quic")]


@pytest.mark.parametrize(("near", "far"), [*zip(CARRIERS, CARRIERS, strict=True), *MIXED])
def test_every_frame_is_shown_and_saved(namespace, tmp_path, credentials, near, far):
    listen, to = loopback_url(near, tmp_path, RELAY_PORT), loopback_url(far, tmp_path)
    saved = tmp_path / "run.pcapng"
    options = ["--cert", credentials.certificate_der, "--key", credentials.key_der] * (near in ENCRYPTED_CARRIERS)
    options += ["--ca", credentials.certificate_pem] * (far in ENCRYPTED_CARRIERS)
    proxy = start(namespace, "proxy", "--listen", listen, "--to", to, "-T", "json", "-x", "-w", saved, *options)
    server = start_server(namespace, to, credentials)
    client = run_client(namespace, listen, credentials)
    assert client.returncode == 0, client.stderr
    assert finish(server).returncode == 0
    shown = json_of(stop(proxy))
    assert turns(shown) == CONVERSATION
    assert {record["transport"] for record in shown} == {near}
    same = ("raw", "time", "sender", "transport")
    kept = [[record[key] for key in same] for record in read_back(saved, "-x") if "type" in record]
    assert kept == [[record[key] for key in same] for record in shown if "type" in record]
    assert run("check", saved).exit_code == 0
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


def test_a_manifest_supplies_the_server_and_both_sides_credentials(namespace, tmp_path, credentials):
    security = {
        "server_name": "localhost",
        "trusted_certificate_der_path": "certificate.der",
        "certificate_der_path": "certificate.der",
        "private_key_pkcs8_der_path": "key.der",
    }
    transports = [{"name": "quic", "endpoint": f"127.0.0.1:{SERVER_PORT}", "tls": True, "security": security}]
    manifest = tmp_path / "target.json"
    manifest.write_text(json.dumps({"wire_conformance": {"transports": transports}}))
    proxy = start(namespace, "proxy", "--listen", f"quic://:{RELAY_PORT}", "--target", manifest, "-T", "json")
    start_server(namespace, loopback_url("quic", tmp_path), credentials)
    assert run_client(namespace, loopback_url("quic", tmp_path, RELAY_PORT), credentials).returncode == 0
    assert turns(json_of(stop(proxy))) == CONVERSATION


@pytest.mark.parametrize("carrier", ["tls", "quic"])
def test_an_untrusted_server_is_refused(namespace, tmp_path, credentials, carrier):
    listen, to = loopback_url("tcp", tmp_path, RELAY_PORT), loopback_url(carrier, tmp_path)
    proxy = start(namespace, "proxy", "--listen", listen, "--to", to)
    start_server(namespace, to, credentials)
    assert run_client(namespace, listen).returncode != 0
    outcome = stop(proxy)
    assert outcome.stdout == ""
    assert f"cannot reach {to}" in outcome.stderr
    assert "--ca" in outcome.stderr


def test_a_real_server_gets_the_changed_frame(namespace, tmp_path):
    edit = "-Y", "type == FRAME_SUBMIT && op == 102", "--set", "header.flags=0x40"
    proxy = start_proxy(namespace, *edit, "-T", "json", listen="ws")
    start_server(namespace, loopback_url("ws", tmp_path))
    namespace.start(sys.executable, "-m", "tests.peers.client", loopback_url("ws", tmp_path, RELAY_PORT))
    shown = records_until(proxy, '"end"')
    assert turns(shown) == CONVERSATION[:12]
    assert "frame.reserved-flag" in rules(shown)
    assert shown[-1]["sender"] == "server"
    assert "1 frame changed" in stop(proxy).stderr


def test_the_python_adapters_streams_and_datagrams_pass(namespace, tmp_path, credentials):
    from nnrp.adapters import quic
    from nnrp.core import NnrpPacket

    saved, ping = tmp_path / "run.pcapng", frame("PING")
    # Large and side by side, so that their streams interleave.
    submits = [submit(7, number, number, bytes([64 + number]) * 300_000) for number in (1, 2, 3)]
    proxy = start_proxy(namespace, "-T", "json", "-w", saved, listen="quic", credentials=credentials)

    async def converse():
        serving = quic.create_quic_server_configuration(credentials.certificate_pem, credentials.key_pem)
        calling = quic.create_quic_client_configuration(cafile=credentials.certificate_pem)
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            quic.serve_quic("127.0.0.1", SERVER_PORT, configuration=serving) as listener,
            quic.connect_quic("127.0.0.1", RELAY_PORT, configuration=calling) as client,
        ):
            server = await listener.accept()
            await client.send_control_packet(NnrpPacket.unpack(ping))
            assert (await server.receive_control_packet()).pack() == ping
            for each in submits:
                await client.send_submit_packet(NnrpPacket.unpack(each))
            assert {(await server.receive_submit_packet()).pack() for _ in submits} == set(submits)
            assert server.last_submit_stream_id in (2, 6, 10)
            await server.send_result_packet(NnrpPacket.unpack(result(7, 1)))
            assert (await client.receive_result_packet()).pack() == result(7, 1)
            assert client.last_result_stream_id == 3
            for datagram in (b"not NNRP", result(7, 2)[:60], ping):
                client.send_datagram(datagram)
                assert await server.receive_datagram() == datagram
            client.close(error_code=42, reason_phrase="bye")
            with pytest.raises(quic.NnrpQuicConnectionClosedError, match=r"error_code=42.*bye"):
                await server.receive_control_packet()

    asyncio.run(converse())
    shown = json_of(stop(proxy))
    names = ["PING", *["FRAME_SUBMIT"] * 3, "RESULT_PUSH", "PING"]
    assert [name for _, name in turns(shown)] == names
    assert turns(read_back(saved)) == turns(shown)
    assert "frame.truncated" in rules(shown)
    assert "frame.magic" not in rules(read_back(saved))
