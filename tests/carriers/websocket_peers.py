"""WebSocket traffic, as the websockets library writes it."""

from websockets.client import ClientProtocol
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory, ServerPerMessageDeflateFactory
from websockets.server import ServerProtocol
from websockets.uri import parse_uri

from tests.support import C, S

NO_TAKEOVER = {"client_no_context_takeover": True, "server_no_context_takeover": True}


class Peers:
    """`turns` starts with the two halves of the upgrade."""

    def __init__(self, deflate=None):
        offers = None if deflate is None else [ClientPerMessageDeflateFactory(**deflate)]
        accepts = None if deflate is None else [ServerPerMessageDeflateFactory(**deflate)]
        client = ClientProtocol(parse_uri("ws://localhost/nnrp"), extensions=offers, max_size=None)
        server = ServerProtocol(extensions=accepts, max_size=None)
        self.ends, self.turns = (client, server), []
        client.send_request(client.connect())
        server.receive_data(self.flush(C))
        server.send_response(server.accept(server.events_received()[0]))
        client.receive_data(self.flush(S))

    def flush(self, side):
        self.turns.append((side, b"".join(self.ends[side].data_to_send())))
        return self.turns[-1][1]

    def send(self, side, message, fragment=None, text=False):
        end, size = self.ends[side], fragment or len(message) or 1
        (end.send_text if text else end.send_binary)(message[:size], fin=len(message) <= size)
        for at in range(size, len(message), size):
            end.send_ping(b"NNRP")
            end.send_continuation(message[at : at + size], fin=at + size >= len(message))
        self.flush(side)


def websocket(turns, deflate=None, fragment=None):
    peers = Peers(deflate)
    for side, message in turns:
        peers.send(side, message, fragment)
    return peers.turns
