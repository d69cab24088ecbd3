"""Accepts clients and opens a connection upstream for each, in a thread that does nothing but forward."""

import asyncio
import errno
import os
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from dissectors import limits
from dissectors.records import Connection
from dissectors.text import printable
from nnrpdump.errors import Error
from nnrpdump.relay import streams
from nnrpdump.relay.address import SocketAddress, endpoint
from nnrpdump.relay.bridge import Bridge
from nnrpdump.relay.link import Link, Refused
from nnrpdump.relay.settings import Settings
from nnrpdump.relay.streams import SocketLink, TlsLink
from nnrpdump.relay.tap import Backlog, Tap

if TYPE_CHECKING:
    from nnrpdump.relay.quic import QuicLink
    from nnrpdump.relay.rewriting import Rewriter

_T = TypeVar("_T")
_TLS_PROTOCOLS = {"tls": ["nnrp/1-tcp", "nnrp/1"], "wss": ["http/1.1"]}


class Relay:
    """Reads its certificates when built, and forwards inside `with relay.serving(...)`."""

    def __init__(self, settings: Settings, rewriter: "Rewriter | None") -> None:
        self.connections = self.failures = self._open = 0
        self._settings, self._rewriter = settings, rewriter
        self._upstreams = settings.upstream.resolve()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop = threading.Event()
        if settings.listen.encrypted or settings.upstream.encrypted:
            self._load_credentials()

    def serving(self, sockets: list[socket.socket], backlog: Backlog, say: Callable[[str], None]) -> Self:
        self._backlog, self._say = backlog, say
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(sockets)), daemon=True)
        return self

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._thread.join()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self._stop.set()

    def _load_credentials(self) -> None:
        from nnrpdump.relay import credentials

        settings, listen = self._settings, self._settings.listen
        if listen.encrypted and settings.cert and settings.key:
            self._identity = credentials.load_identity(settings.cert, settings.key)
            if listen.scheme != "quic":
                self._server_context = credentials.server_context(self._identity, _TLS_PROTOCOLS[listen.scheme])
        self._trust = credentials.load_trust(settings.ca) if settings.ca and settings.upstream.encrypted else None
        self._client_context = cache(partial(credentials.client_context, self._trust))
        if settings.upstream.encrypted:
            try:
                settings.server_name.encode("idna")
            except UnicodeError:
                raise Error(f"{settings.server_name!r} is not a server name") from None

    async def _serve(self, sockets: list[socket.socket]) -> None:
        asyncio.get_running_loop().set_exception_handler(
            lambda _, details: self._say(f"a fault in the relay: {details.get('exception', details['message'])!r}")
        )
        servers = []
        if "quic" in (self._settings.listen.scheme, self._settings.upstream.scheme):
            from nnrpdump.relay import quic  # now, or it would delay the first client

        for sock in sockets:
            if self._settings.listen.scheme == "quic":
                servers.append(await quic.serve(sock, self._identity, self._accept_quic, self._say))
            else:
                self._spawn(self._accept(sock))
        while not self._stop.is_set():
            await asyncio.sleep(0.05)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for server in servers:
            server.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                sock, peer = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:
                self._say(f"cannot accept a client: {_reason(error)}")
                await asyncio.sleep(1)
                continue
            link = TlsLink(sock, self._server_context) if self._settings.listen.encrypted else SocketLink(sock)
            self._spawn(self._relay(link, peer))
            await asyncio.sleep(0)

    def _accept_quic(self, link: "QuicLink") -> None:
        self._spawn(self._relay(link, None))

    async def _relay(self, accepted: "SocketLink | QuicLink", peer: Any) -> None:
        listen, upstream = self._settings.listen, self._settings.upstream
        peer = peer if isinstance(accepted, SocketLink) else accepted.peer
        source = endpoint(peer) if isinstance(peer, tuple) else None
        who, reset = f"client {source}" if source else "a client", True
        links: list[Link] = [accepted]
        self._open += 1
        try:
            async with asyncio.timeout(limits.RELAY_CONNECT_SECONDS) as deadline:
                problem = f"no connection with {who}"
                if self._open > limits.OPEN_CONNECTIONS:
                    raise Refused(f"more than {limits.OPEN_CONNECTIONS:,} connections are open")
                request = await self._greet(links)
                deadline.reschedule(asyncio.get_running_loop().time() + limits.RELAY_CONNECT_SECONDS)
                problem = f"cannot reach {upstream} for {who}"
                destination = await self._call_upstream(links, request)
            self.connections += 1
            conn = Connection(listen.scheme, (source, destination), start_seen=True, heard=[True, True])
            conn.set_client(0)
            # Only the Python adapter names a protocol on QUIC, and it opens a stream for each submit and result.
            conn.one_stream = not (listen.scheme == "quic" and accepted.protocol)

            def complain(role: str, error: OSError) -> None:
                self._say(f"ended the connection of {who} because of the {role}: {_reason(error)}")

            tap = Tap(self._backlog, conn)
            reset = await Bridge((links[0], links[1]), (listen, upstream), tap, self._rewriter, complain).run()
        except asyncio.CancelledError:
            reset = False
            raise
        except OSError as error:
            self.failures += 1
            self._say(f"{problem}: {_reason(error)}")
        finally:
            self._open -= 1
            await asyncio.gather(*(link.close(reset=reset) for link in links))

    async def _greet(self, links: list[Any]) -> Any:
        """Completes the client's handshakes, but for the answer to a WebSocket upgrade, whose request it returns."""
        listen, upstream = self._settings.listen, self._settings.upstream
        if listen.encrypted:
            await links[0].handshake()
        if not listen.is_websocket:
            return None
        from nnrpdump.relay.websocket import WebSocketLink

        links[0] = WebSocketLink(links[0], is_client=False, end_to_end=upstream.is_websocket)
        return await links[0].read_request()

    async def _call_upstream(self, links: list[Any], request: Any) -> str:
        """Adds the second link, and returns where it leads."""
        settings, client = self._settings, links[0]
        upstream, subprotocol = settings.upstream, None
        protocol = client.protocol if settings.listen.scheme == upstream.scheme else None
        try:
            if upstream.scheme == "quic":
                from nnrpdump.relay import quic

                connect = partial(quic.connect, settings.server_name, self._trust, protocol, self._say)
                links.append(await self._first_to_answer(connect))
                peer = links[1].peer
            else:
                sock = await self._first_to_answer(streams.connect)
                links.append(SocketLink(sock))
                peer = printable(upstream.path) if upstream.scheme == "unix" else sock.getpeername()
                if upstream.encrypted:
                    links[1] = TlsLink(sock, self._client_context(protocol), settings.server_name)
                    await links[1].handshake()
            if upstream.is_websocket:
                from nnrpdump.relay.websocket import WebSocketLink

                links[1] = WebSocketLink(links[1], is_client=True, end_to_end=request is not None)
                subprotocol = await links[1].upgrade(upstream, request)
        except OSError:
            if request:
                with suppress(OSError):
                    await client.refuse()
            raise
        if request:
            await client.answer(subprotocol)
        return peer if isinstance(peer, str) else endpoint(peer)

    async def _first_to_answer(self, connect: Callable[[SocketAddress], Awaitable[_T]]) -> _T:
        errors = []
        for where in self._upstreams:
            try:
                return await connect(where)
            except Refused:
                raise
            except OSError as error:
                errors.append(error)
        raise errors[0]


def _reason(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = "name its certificate with --ca, and the name in that with --server-name"
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')}); {remedy}"
    if isinstance(error, ssl.SSLError):
        words = (error.reason or "error").lower().replace("_", " ")
        if error.reason in ("WRONG_VERSION_NUMBER", "HTTP_REQUEST"):
            return "it does not speak TLS"
        if error.reason == "TLSV13_ALERT_CERTIFICATE_REQUIRED":
            return "it demands a client certificate, and the relay presents none"
        return f"TLS: {words}" + (
            "; it must trust the certificate of --cert" if "cert" in words or " ca" in words else ""
        )
    if error.errno:
        return os.strerror(error.errno) + ("; raise `ulimit -n`" if error.errno == errno.EMFILE else "")
    return f"no answer in {limits.RELAY_CONNECT_SECONDS} s" if isinstance(error, TimeoutError) else str(error)
