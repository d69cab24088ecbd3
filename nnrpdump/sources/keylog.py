"""Key log files."""

from pathlib import Path

from dissectors.carriers.keylog import KeyLog


def load_keys(path: str | None) -> KeyLog:
    """With no path, $SSLKEYLOGFILE."""
    keys = KeyLog()
    if path:
        keys.add(Path(path).read_bytes())
    return keys
