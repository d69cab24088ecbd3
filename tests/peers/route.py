"""From nnrpdump's URLs to the SDK's idea of a route."""

from dataclasses import dataclass

from nnrp.core import TransportPolicy

from tests.peers import ENCRYPTED_CARRIERS

# The SDK demands one, though with a locator it is neither resolved nor sent.
APPLICATION_ENDPOINT = "nnrp://localhost"

PROVIDERS = {"tcp": "tcp", "tls": "tcp", "ws": "websocket", "wss": "websocket", "unix": "ipc", "quic": "quic"}


@dataclass(frozen=True)
class Route:
    provider: str
    locator: str
    encrypted: bool

    @property
    def policy(self) -> TransportPolicy:
        # Left to choose, the SDK would probe, or listen on, its other carriers too.
        return TransportPolicy[f"FORCE_{self.provider.upper()}"]


def parse_route(url: str) -> Route:
    scheme, _, address = url.partition("://")
    if scheme not in PROVIDERS or not address:
        raise ValueError(f"expected a URL with one of the schemes {', '.join(PROVIDERS)}")
    # The SDK has no tls scheme: credentials turn its TCP carrier into one.
    locator = f"tcp://{address}" if scheme == "tls" else url
    return Route(PROVIDERS[scheme], locator, encrypted=scheme in ENCRYPTED_CARRIERS)
