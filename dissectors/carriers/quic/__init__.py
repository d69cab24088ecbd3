"""QUIC versions 1 and 2, read with logged secrets."""
