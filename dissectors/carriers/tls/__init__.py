"""TLS 1.2 and 1.3, read with logged secrets."""
