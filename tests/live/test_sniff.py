import os
import shutil
import signal
import socket
import ssl
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from nnrpdump.sources.sniffer import Sniffer
from tests.live.running import (
    NNRPDUMP,
    SERVER_PORT,
    connected,
    hang_up,
    listener,
    play,
    read_back,
    records_until,
    rules,
    start,
    stop,
    transfer,
    turns,
)
from tests.peers import CONVERSATION
from tests.peers.launch import loopback_url, run_client, start_server
from tests.peers.namespace import finish, wait_for_line
from tests.support import C, S, frame, json_of, opening, result, submit

PING = frame("PING")


@pytest.mark.parametrize(("carrier", "interface"), [("tcp", "lo"), ("ws", "any")])
def test_finds_every_frame_of_the_sdk(namespace, tmp_path, carrier, interface):
    url, saved = loopback_url(carrier, tmp_path), tmp_path / "run.pcapng"
    sniff = start(namespace, "sniff", "-i", interface, "-T", "json", "-w", saved)
    start_server(namespace, url)
    began = time.time()
    assert run_client(namespace, url).returncode == 0
    shown = records_until(sniff, "SESSION_CLOSE_ACK")  # as it happens, not at the end
    assert f"{len(CONVERSATION)} frames" in stop(sniff).stderr
    assert turns(shown) == CONVERSATION
    assert began < float(shown[0]["time"]) < time.time()
    assert read_back(saved)[: len(shown)] == shown
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


@pytest.mark.parametrize("options", [("-i", "lo"), ("-i", "lo", "-f", "tcp port 4433"), ("-i", "any", "-f", "tcp")])
def test_the_largest_loopback_packets_come_whole_and_once(namespace, tmp_path, options):
    if not shutil.which("tshark"):
        pytest.skip("needs tshark")
    saved, large = tmp_path / "run.pcapng", submit(7, 1, 5, os.urandom(2 << 20))
    sniff = start(namespace, "sniff", *options, "-w", saved)
    with listener() as server:
        ends = connected(server, SERVER_PORT)
        play(ends, [*opening(), (C, large), (S, result(7, 1))])
        hang_up(ends)
    assert "capture." not in stop(sniff).stdout
    assert read_back(saved, "-x", "-Y", "type == FRAME_SUBMIT")[0]["raw"] == large.hex()
    fields = ("-Tfields", "-eframe.len", "-eframe.cap_len", "-etcp.flags.syn")
    listed = subprocess.run(["tshark", "-r", saved, *fields], capture_output=True, text=True, check=True).stdout
    packets = [line.split() for line in listed.splitlines()]
    assert all(length == captured for length, captured, _ in packets)
    assert max(int(length) for length, _, _ in packets) > 65535
    assert sum(syn in ("1", "True") for _, _, syn in packets) == 2


def test_follows_a_key_log_as_it_grows(namespace, tmp_path, credentials):
    (keys := tmp_path / "keys.log").touch()
    sniff = start(namespace, "sniff", "-i", "lo", "-T", "json", "--keylog", keys)
    calling, serving = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    calling.load_verify_locations(credentials.certificate_pem)
    calling.keylog_filename = keys
    serving.load_cert_chain(credentials.certificate_pem, credentials.key_pem)
    with listener() as server, ThreadPoolExecutor(1) as pool:
        client, accepted = connected(server, SERVER_PORT)
        upstream = pool.submit(serving.wrap_socket, accepted, server_side=True)
        play((calling.wrap_socket(client, server_hostname="localhost"), upstream.result()), opening())
    shown = records_until(sniff, "SESSION_OPEN_ACK")
    assert (turns(shown), shown[0]["transport"]) == (CONVERSATION[:4], "tls")


def blast(count, size):
    with socket.socket(type=socket.SOCK_DGRAM) as sink, socket.socket(type=socket.SOCK_DGRAM) as sender:
        sink.bind(("127.0.0.1", 9))
        for _ in range(count):
            sender.sendto(bytes(size), sink.getsockname())


def test_a_burst_is_kept_even_with_only_the_right_to_capture(namespace):
    if not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    sniff = namespace.start("setpriv", "--bounding-set", "-net_admin", *NNRPDUMP, "sniff", "-i", "lo")
    wait_for_line(sniff.stderr, "capturing")
    blast(20_000, 1000)
    summary = stop(sniff).stderr
    assert "20,000 packets captured" in summary
    assert "dropped" not in summary


def test_kernel_drops_are_reported_even_under_a_filter(namespace):
    sniff = start(namespace, "sniff", "-i", "lo", "-Y", "type == CANCEL")
    sniff.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, sniff.pid, os.WSTOPPED)
    blast(1000, 60_000)
    sniff.send_signal(signal.SIGCONT)
    summary = stop(sniff).stderr
    assert "the kernel dropped" in summary
    words = summary.splitlines()[-1].replace(",", "").split()
    assert int(words[words.index("packets") - 1]) + int(words[words.index("dropped") - 1]) == 1000


def test_an_unread_terminal_costs_lines_and_nothing_else(namespace, tmp_path):
    saved, count = tmp_path / "run.pcapng", 300
    sniff = start(namespace, "sniff", "-i", "lo", "-T", "json", "-x", "-w", saved)
    with listener() as server:
        ends = connected(server, SERVER_PORT)
        play(ends, [(C, frame("TRANSPORT_PROBE", body=bytes(50_000)))] * count)
        wait_for_line(sniff.stderr, "not being read fast enough")
        hang_up(ends)
    outcome = stop(sniff)
    shown = json_of(outcome)
    assert "capture.limit" in rules(shown)
    assert f"{count - len(turns(shown))} left out" in outcome.stderr
    assert len(turns(read_back(saved))) == count


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, "closed pipe"])
def test_the_file_is_whole_however_it_ends(namespace, tmp_path, ending):
    saved = tmp_path / "run.pcapng"
    sniff = start(namespace, "sniff", "-i", "lo", "-w", saved)
    if ending == "closed pipe":
        sniff.stdout.close()
    with listener() as server:
        ends = connected(server, SERVER_PORT)
        transfer(*ends, PING * 3)
        if ending != "closed pipe":
            sniff.send_signal(ending)
        assert sniff.wait(30) == (141 if ending == "closed pipe" else 0)
    assert len(turns(read_back(saved))) == 3
    assert list(tmp_path.iterdir()) == [saved]


def test_a_fault_in_dissection_keeps_the_file(namespace, tmp_path):
    program = "import dissectors.carriers.framing as m; m.Framer.data = None; import nnrpdump.cli as c; c.main()"
    sniff = namespace.start(sys.executable, "-c", program, "sniff", "-i", "lo", "-w", tmp_path / "run.pcapng")
    wait_for_line(sniff.stderr, "capturing")
    with listener() as server:
        transfer(*connected(server, SERVER_PORT), PING)
        outcome = finish(sniff)
    assert (outcome.returncode, "Traceback" in outcome.stderr) == (2, False)
    assert turns(read_back(tmp_path / "run.pcapng")) == (("client", "PING"),)


def test_stops_by_count_and_by_duration(namespace):
    probe = frame("TRANSPORT_PROBE")
    counting = start(namespace, "sniff", "-i", "1", "-c", "2")
    with listener() as server:
        transfer(*connected(server, SERVER_PORT), probe * 5 + probe[:20])
        counted = finish(counting)
    assert (counted.returncode, counted.stdout.count("PROBE"), counted.stdout.count("\n")) == (0, 2, 2)
    timed = namespace.run(*NNRPDUMP, "sniff", "-i", "lo", "-f", "udp", "-a", "duration:0.1")
    assert timed.returncode == 0
    assert "0 frames; 0 packets captured" in timed.stderr


@pytest.mark.parametrize(("options", "count"), [((), 0), (("--promiscuous",), 1)])
def test_promiscuous_only_on_request(namespace, options, count):
    start(namespace, "sniff", "-i", "lo", *options)
    assert f"promiscuity {count} " in namespace.run("ip", "-d", "link", "show", "lo").stdout


def test_an_interface_that_goes_down_ends_the_capture(namespace, tmp_path):
    sniff = start(namespace, "sniff", "-i", "lo", "-w", tmp_path / "run.pcapng")
    namespace.run("ip", "link", "set", "lo", "down")
    outcome = finish(sniff)
    assert outcome.returncode == 2
    assert "stopped capturing on lo: Network is down" in outcome.stderr
    assert (tmp_path / "run.pcapng").exists()


def test_lists_interfaces(namespace):
    lines = namespace.run(*NNRPDUMP, "sniff", "-D").stdout.splitlines()
    assert lines[0].startswith("1. lo (127.0.0.1")
    assert ". any" in lines[-1]


WITHOUT_LIBPCAP = "import ctypes.util as u; u.find_library = lambda _: None; import nnrpdump.cli as c; c.main()"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ((*NNRPDUMP, "sniff", "-i", "nothing0"), "sniff -D"),
        ((*NNRPDUMP, "sniff", "-i", "lo", "-f", "type == CANCEL"), "display filters go to -Y"),
        ((*NNRPDUMP, "sniff", "-i", "any", "-f", "ether host 0:0:0:0:0:1"), "bad capture filter"),
        (("setpriv", "--bounding-set", "-net_raw", *NNRPDUMP, "sniff", "-i", "any"), "sudo"),
        ((sys.executable, "-c", WITHOUT_LIBPCAP, "sniff", "-i", "lo", "-f", "tcp"), "install libpcap"),
    ],
)
def test_refusals_are_one_line_with_a_remedy(namespace, tmp_path, command, words):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    outcome = namespace.run(*command, "-w", tmp_path / "run.pcapng")
    assert (outcome.returncode, outcome.stderr.count("\n")) == (2, 1)
    assert words in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_the_portable_reader_gets_packets_from_a_scapy_socket(namespace):
    from nnrpdump.sources.interfaces import ScapyPort, conf

    with closing(ScapyPort("lo", conf.L2listen(iface="lo", promisc=False))) as port:
        blast(1, 100)
        sniffer = Sniffer(port)
        packets = [packet for item in sniffer.items(lambda: sniffer.packets > 0) for packet in item]
    when, link, data, length = packets[0]
    assert (link, len(data), length) == (1, 142, 142)
    assert abs(when - time.time_ns()) < 60 * 10**9
