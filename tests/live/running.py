"""Starts `sniff` and `proxy` as a user would, and plays simple peers."""

import json
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.peers.namespace import TIMEOUT_SECONDS, finish, wait_for_line
from tests.support import json_of, run

NNRPDUMP = (sys.executable, "-m", "nnrpdump")
SERVER_PORT, RELAY_PORT = 4433, 4434


def start(namespace, *arguments, **options):
    """Returns once it is capturing or listening."""
    process = namespace.start(*NNRPDUMP, *map(str, arguments), **options)
    wait_for_line(process.stderr, "Ctrl-C stops")
    return process


def start_proxy(namespace, *arguments, listen="tcp", to=None, credentials=None, **options):
    to = to or listen
    if listen in ("tls", "wss", "quic"):
        arguments += ("--cert", credentials.certificate_pem, "--key", credentials.key_pem)
    if to in ("tls", "wss", "quic"):
        arguments += ("--ca", credentials.certificate_der)
    urls = "--listen", f"{listen}://:{RELAY_PORT}", "--to", f"{to}://127.0.0.1:{SERVER_PORT}"
    return start(namespace, "proxy", *urls, *arguments, **options)


def stop(process, how=signal.SIGINT):
    process.send_signal(how)
    outcome = finish(process)
    assert outcome.returncode == 0, outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert "fault in" not in outcome.stderr
    return outcome


def records_until(process, containing):
    """The JSON records up to the first that holds some text."""
    lines = [wait_for_line(process.stdout, "")]
    while containing not in lines[-1]:
        lines.append(wait_for_line(process.stdout, ""))
    return [json.loads(line) for line in lines]


def read_back(path, *options):
    return json_of(run("read", path, "-T", "json", *options))


def turns(records):
    return tuple((record["sender"], record["type"]) for record in records if "type" in record)


def rules(records):
    return [finding["rule"] for record in records for finding in record["findings"]]


def listener():
    server = socket.create_server(("127.0.0.1", SERVER_PORT), backlog=512)
    server.settimeout(TIMEOUT_SECONDS)
    return server


def connected(server, port=RELAY_PORT):
    """Both ends of a new connection."""
    client = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
    accepted = server.accept()[0]
    accepted.settimeout(TIMEOUT_SECONDS)
    return client, accepted


def receive(sock, size=None):
    """So many bytes, or all until the end."""
    data = bytearray()
    while (size is None or len(data) < size) and (chunk := sock.recv(1 << 20 if size is None else size - len(data))):
        data += chunk
    return bytes(data)


def transfer(sender, receiver, data):
    with ThreadPoolExecutor(1) as pool:
        arrived = pool.submit(receive, receiver, len(data))
        sender.sendall(data)
        assert arrived.result() == data


def play(ends, steps):
    for side, data in steps:
        transfer(ends[side], ends[1 - side], data)


def hang_up(ends):
    ends[0].shutdown(socket.SHUT_WR)
    assert receive(ends[1]) == b""
    ends[1].close()
    assert receive(ends[0]) == b""
    ends[0].close()


def peak_megabytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
