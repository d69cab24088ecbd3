"""UDP datagrams, which matter only where they are QUIC."""

from dissectors.carriers.context import Context
from dissectors.carriers.stream import Ending


class Udp:
    def __init__(self, context: Context) -> None:
        self.context = context

    def datagram(self, key: bytes, payload: bytes, cut: int) -> None:
        self.context.others["UDP packet"] += 1

    def finish(self, ending: Ending) -> None:
        pass
