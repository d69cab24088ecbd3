"""What TLS and QUIC share: the handshake, the key log and the ciphers."""
