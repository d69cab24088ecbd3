"""A throwaway identity for the encrypted carriers."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

SERVER_NAME = "localhost"


@dataclass(frozen=True)
class Credentials:
    certificate_der: Path
    key_der: Path
    certificate_pem: Path
    key_pem: Path


def make_credentials(directory: Path) -> Credentials:
    """Write a self-signed certificate, good for loopback for a day, and its PKCS#8 key."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, SERVER_NAME)])
    addresses = [x509.IPAddress(ipaddress.ip_address(address)) for address in ("127.0.0.1", "::1")]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME), *addresses]), critical=False)
        # rustls refuses a CA certificate as a server's own, even a trusted one.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )

    def write(name: str, content: bytes) -> Path:
        path = directory / name
        path.touch(mode=0o600)
        path.write_bytes(content)
        return path

    return Credentials(
        certificate_der=write("certificate.der", certificate.public_bytes(Encoding.DER)),
        key_der=write("key.der", key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())),
        certificate_pem=write("certificate.pem", certificate.public_bytes(Encoding.PEM)),
        key_pem=write("key.pem", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())),
    )
