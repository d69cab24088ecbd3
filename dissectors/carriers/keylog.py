"""TLS secrets in the NSS key log format, by handshake."""


class KeyLog:
    def __init__(self) -> None:
        self.secrets: dict[tuple[str, bytes], bytes] = {}

    def add(self, text: bytes) -> None:
        for words in map(bytes.split, text.splitlines()):
            if len(words) == 3:
                self.secrets[words[0].decode(), bytes.fromhex(words[1].decode())] = bytes.fromhex(words[2].decode())
