"""Run the peers inside a namespace."""

import subprocess
import sys
from pathlib import Path

from tests.peers import READY
from tests.peers.certificate import Credentials
from tests.peers.namespace import Namespace, finish, wait_for_line


def loopback_url(carrier: str, directory: Path, port: int = 4433) -> str:
    """An address on any carrier. For a Unix socket, the port only tells the files in the directory apart."""
    if carrier == "unix":
        return f"unix://{directory}/{port}.sock"
    path = "/nnrp" if carrier in ("ws", "wss") else ""
    return f"{carrier}://127.0.0.1:{port}{path}"


def start_server(
    namespace: Namespace,
    url: str,
    credentials: Credentials | None = None,
    *,
    conversation: str = "tokens",
    clients: int = 1,
) -> subprocess.Popen:
    """Return once the server listens. It ends by itself after its last client."""
    options = ["--conversation", conversation, "--clients", str(clients)]
    if credentials:
        options += ["--cert", credentials.certificate_der, "--key", credentials.key_der]
    server = namespace.start(sys.executable, "-m", "tests.peers.server", url, *options)
    try:
        wait_for_line(server.stdout, READY)
    except EOFError:
        raise RuntimeError(f"the server did not start:\n{finish(server).stderr}") from None
    return server


def run_client(
    namespace: Namespace, url: str, credentials: Credentials | None = None, *, conversation: str = "tokens"
) -> subprocess.CompletedProcess:
    """Play the client's part. It exits with 0 only if every answer came, in order and intact."""
    options = ["--conversation", conversation]
    if credentials:
        options += ["--cert", credentials.certificate_der]
    return namespace.run(sys.executable, "-m", "tests.peers.client", url, *options)
