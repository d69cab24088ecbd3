"""Measures what `nnrpdump proxy` costs, beside a direct connection, on loopback in a network namespace of its own.

    sudo python -m benchmarks.relay [--seconds 2] [CARRIER...]

Latency is the round trip of a PING and its PONG, one at a time. Throughput is one way, in large frames and in small
ones. The relay dissects every frame, runs the rules and prints its lines to /dev/null.
"""

import argparse
import asyncio
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aioquic.asyncio as quic
import websockets.asyncio.client as websocket_client
import websockets.asyncio.server as websocket_server
from aioquic.quic.configuration import QuicConfiguration

from benchmarks.measure import cost_so_far
from tests.peers import CARRIERS, ENCRYPTED_CARRIERS
from tests.peers.certificate import make_credentials
from tests.peers.launch import loopback_url
from tests.peers.namespace import Namespace, wait_for_line, why_unavailable
from tests.support import frame

HOST, SERVER_PORT, RELAY_PORT = "127.0.0.1", 4433, 4434
PING, PONG = frame("PING"), frame("PONG")
LARGE, SMALL = (frame("TRANSPORT_PROBE", body=bytes(size)) for size in (256 * 1024, 16))
# Sends frames and then a PING, and waits for the PONG.
Exchange = Callable[[list[bytes]], Awaitable[None]]


async def answer_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    tail = b""
    with suppress(OSError):
        while chunk := await reader.read(1 << 20):
            if (tail := (tail + chunk[-len(PING) :])[-len(PING) :]) == PING:
                writer.write(PONG)


async def answer_messages(connection: websocket_server.ServerConnection) -> None:
    async for message in connection:
        if message == PING:
            await connection.send(PONG)


async def serve(carrier: str, directory: Path) -> None:
    identity = directory / "certificate.pem", directory / "key.pem"
    context = None
    if carrier in ("tls", "wss"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*identity)
    server: Any
    if carrier == "quic":
        configuration, tasks = QuicConfiguration(is_client=False), []
        configuration.load_cert_chain(*identity)

        def opened(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tasks.append(asyncio.create_task(answer_stream(reader, writer)))

        server = await quic.serve(HOST, SERVER_PORT, configuration=configuration, stream_handler=opened)
    elif carrier in ("ws", "wss"):
        server = await websocket_server.serve(answer_messages, HOST, SERVER_PORT, ssl=context, compression=None)
    elif carrier == "unix":
        server = await asyncio.start_unix_server(answer_stream, directory / f"{SERVER_PORT}.sock")
    else:
        server = await asyncio.start_server(answer_stream, HOST, SERVER_PORT, ssl=context)
    print("listening", flush=True)
    try:
        await asyncio.Future()
    finally:
        server.close()


@asynccontextmanager
async def connect(carrier: str, directory: Path, port: int) -> AsyncIterator[Exchange]:
    trust = str(directory / "certificate.pem")
    context = None
    if carrier in ("tls", "wss"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(trust)

    async def on_stream(frames: list[bytes]) -> None:
        writer.write(b"".join([*frames, PING]))
        await reader.readexactly(len(PONG))

    async def in_messages(frames: list[bytes]) -> None:
        for each in (*frames, PING):
            await websocket.send(each)
        await websocket.recv()

    if carrier == "quic":
        async with quic.connect(HOST, port, configuration=QuicConfiguration(cafile=trust)) as connection:
            reader, writer = await connection.create_stream()
            yield on_stream
    elif carrier in ("ws", "wss"):
        url = loopback_url(carrier, directory, port)
        async with websocket_client.connect(url, ssl=context, compression=None, proxy=None) as websocket:
            yield in_messages
    else:
        if carrier == "unix":
            reader, writer = await asyncio.open_unix_connection(directory / f"{port}.sock")
        else:
            reader, writer = await asyncio.open_connection(HOST, port, ssl=context)
        yield on_stream
        writer.close()


async def measure(carrier: str, directory: Path, port: int, seconds: float) -> list[float]:
    """The round trip's median and 99th percentile in µs, MB a second, and thousands of frames a second."""
    async with asyncio.timeout(60 + 10 * seconds), connect(carrier, directory, port) as exchange:

        async def times(frames: list[bytes]) -> list[float]:
            await exchange(frames)
            found, deadline = [], time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline or len(found) < 2:
                await exchange(frames)
                found.append(time.perf_counter() - start)
            return found

        trips, large, small = await times([]), await times([LARGE] * 16), await times([SMALL] * 10_000)
    return [
        statistics.median(trips) * 1e6,
        statistics.quantiles(trips, n=100)[98] * 1e6,
        16 * len(LARGE) / statistics.mean(large) / 1e6,
        10 / statistics.mean(small),
    ]


def _figure(value: float) -> str:
    return f"{value:,.{int(value < 10)}f}"


def compare(carrier: str, directory: Path, seconds: float) -> str:
    credentials = make_credentials(directory)
    options = ["--listen", loopback_url(carrier, directory, RELAY_PORT), "--to", loopback_url(carrier, directory)]
    if carrier in ENCRYPTED_CARRIERS:
        certificate = str(credentials.certificate_pem)
        options += ["--cert", certificate, "--key", str(credentials.key_pem), "--ca", certificate]
    with Namespace() as namespace, namespace.entered():
        server = namespace.start(sys.executable, "-m", "benchmarks.relay", carrier, "--serve", directory)
        wait_for_line(server.stdout, "listening")
        direct = asyncio.run(measure(carrier, directory, SERVER_PORT, seconds))
        relay = namespace.start(sys.executable, "-m", "nnrpdump", "proxy", *options, stdout=subprocess.DEVNULL)
        wait_for_line(relay.stderr, "listening")
        relayed = asyncio.run(measure(carrier, directory, RELAY_PORT, seconds))
        peak = cost_so_far(relay.pid).megabytes
    cells = [f"{_figure(before)} → {_figure(after)}" for before, after in zip(direct, relayed, strict=True)]
    return " | ".join(["", carrier, f"{relayed[0] - direct[0]:,.0f}", *cells, f"{peak:.0f}", ""]).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("carriers", nargs="*", metavar="CARRIER", help=f"of {', '.join(CARRIERS)}; default: all")
    parser.add_argument("--seconds", type=float, default=2, help="for each of a carrier's six measurements")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.carriers) - set(CARRIERS):
        parser.error(f"no such carrier: {', '.join(unknown)}")
    if arguments.serve:
        asyncio.run(serve(arguments.carriers[0], arguments.serve))
    if reason := why_unavailable():
        sys.exit(reason)
    print("Pairs are direct → through the relay.\n")
    print("| Carrier | Added µs | Round trip, µs | 99th percentile, µs | Large, MB/s | Small, 1000/s | Relay's MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for carrier in arguments.carriers or CARRIERS:
        with tempfile.TemporaryDirectory() as directory:
            print(compare(carrier, Path(directory), arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
