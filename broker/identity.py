"""The cluster's CA, the broker's certificate and the first admin token, kept in one file."""

import contextlib
import datetime
import hashlib
import json
import os
import re
import secrets
import ssl
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from ipaddress import IPv4Address
from pathlib import Path

import tomli_w

from edgebroker.errors import InvalidInput
from edgebroker.files import read_toml, write_private
from edgebroker.transport import TLS_NAME

FORMAT = 1
FILE_NAME = "identity.toml"
VALID_FOR = datetime.timedelta(days=30 * 365)
# X509_V_FLAG_NO_CHECK_TIME, which `ssl` does not name. A wrong system clock does not make a file corrupt.
NO_CHECK_TIME = 0x200000
MAX_PEM_CHARS = 16_384
HANDSHAKE_ROUND_TRIPS = 4


@dataclass(frozen=True)
class Identity:
    ca: str
    certificate: str
    key: str = field(repr=False)
    admin_token: str = field(default="", repr=False)

    @property
    def ca_sha256(self) -> bytes:
        return hashlib.sha256(self.ca.encode()).digest()


def new_token() -> str:
    return "eb_" + secrets.token_urlsafe(32)


def new_identity() -> Identity:
    """The CA's key signs this one certificate and is thrown away, so it cannot be stolen."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = f"{TLS_NAME} CA {secrets.token_hex(4)}"
    # Clients check the first. The others are for a browser on the broker's own machine.
    names = [x509.DNSName(TLS_NAME), x509.DNSName("localhost"), x509.IPAddress(IPv4Address("127.0.0.1"))]

    def sign(name: str, subject_key: ec.EllipticCurvePrivateKey) -> str:
        is_ca = subject_key is ca_key
        key_usage = x509.KeyUsage(
            digital_signature=not is_ca,
            key_cert_sign=is_ca,
            crl_sign=is_ca,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={ca_name}"))
            .public_key(subject_key.public_key())
            .serial_number(x509.random_serial_number())
            # A device without a battery-backed clock may wake in 1970.
            .not_valid_before(datetime.datetime(1970, 1, 1))
            .not_valid_after(datetime.datetime.now(datetime.UTC) + VALID_FOR)
            .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
            # RFC 5280 requires these three, and strict verifiers such as Python 3.13 enforce it.
            .add_extension(key_usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
        )
        if not is_ca:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
            builder = builder.add_extension(
                x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False
            )
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Identity(sign(ca_name, ca_key), sign(TLS_NAME, key), key_pem.decode(), new_token())


def create_identity(state_dir: Path) -> Identity:
    # In a process of its own, or the library would hold 11 MiB of the broker's memory for good.
    made = subprocess.run([sys.executable, "-P", "-m", __name__], stdout=subprocess.PIPE, check=True)
    return save_identity(Identity(**json.loads(made.stdout)), state_dir)


def load_identity(state_dir: Path) -> Identity | None:
    """Return the identity in `state_dir`, or None if it has none. Raise InvalidInput if it is damaged."""
    path = state_dir / FILE_NAME
    if not os.path.lexists(path):
        return None
    fix = "restore it from a backup, or copy it from a standby"
    try:
        content = read_toml(path, "broker identity")
    except InvalidInput as error:
        raise InvalidInput(f"{error}; {fix}") from None
    version = content.pop("version", None)
    if isinstance(version, int) and version > FORMAT:
        raise InvalidInput(
            f"{path} has version {version}, and this release reads {FORMAT}; upgrade edgebroker"
        )
    try:
        if version != FORMAT:
            raise ValueError(f"it has no `version = {FORMAT}` line" if content else "it is empty")
        identity = _parse_identity(content)
    except ValueError as error:
        raise InvalidInput(f"{path} is damaged: {error}; {fix}") from None
    # Deleting the token's line is how an operator replaces it.
    if identity.admin_token:
        return identity
    return save_identity(replace(identity, admin_token=new_token()), state_dir)


def save_identity(identity: Identity, state_dir: Path) -> Identity:
    path, content = state_dir / FILE_NAME, {"version": FORMAT, **asdict(identity)}
    try:
        write_private(path, tomli_w.dumps(content, multiline_strings=True).encode())
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None
    return identity


def _parse_identity(content: dict[str, object]) -> Identity:
    """Raise ValueError, naming the field, unless a client could connect to a broker with this identity."""
    pems = []
    for name in ("ca", "certificate", "key"):
        pem = content.pop(name, None)
        if not (isinstance(pem, str) and pem.isascii() and 0 < len(pem) <= MAX_PEM_CHARS):
            raise ValueError(f"`{name}` is missing or is not PEM text")
        pems.append(pem)
    token = content.pop("admin_token", "")
    if not (isinstance(token, str) and re.fullmatch(r"[!-~]{0,256}", token)):
        raise ValueError("`admin_token` is not a token (delete its line to generate a new one)")
    if content:
        raise ValueError(f"it has the unknown field {next(iter(content))[:40]!r}")
    ca, certificate, key = pems
    identity = Identity(ca, certificate, key, token)
    for name, pem in (("ca", ca), ("certificate", certificate)):
        try:
            ssl.create_default_context(cadata=pem)
        except ssl.SSLError:
            raise ValueError(f"`{name}` is not a valid certificate") from None
    try:
        verify_handshake(identity, NO_CHECK_TIME)
    except ssl.SSLCertVerificationError as error:
        raise ValueError(f"`certificate` does not verify against `ca` ({error.verify_message})") from None
    except OSError:
        raise ValueError("`key` is not the private key of `certificate`") from None
    return identity


def verify_handshake(identity: Identity, verify_flags: int) -> None:
    """Run a TLS handshake in memory, or raise OSError. Loading a key does not check its private part."""
    context = ssl.create_default_context(cadata=identity.ca)
    context.verify_flags = ssl.VerifyFlags(verify_flags)
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(to_client, to_server, server_hostname=TLS_NAME)
    server = create_server_context(identity).wrap_bio(to_server, to_client, server_side=True)
    for peer in (client, server) * HANDSHAKE_ROUND_TRIPS:
        with contextlib.suppress(ssl.SSLWantReadError):
            peer.do_handshake()
    client.do_handshake()


def create_server_context(identity: Identity) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with _as_path(identity.certificate) as certificate, _as_path(identity.key) as key:
        # Without a password, OpenSSL would prompt on the terminal for an encrypted key.
        context.load_cert_chain(certificate, key, password="")
    return context


@contextlib.contextmanager
def _as_path(pem: str) -> Iterator[str]:
    """`ssl` reads only files. A pipe keeps the key off the disk, which may be read-only too."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as pipe:
            pipe.write(pem)
        yield f"/dev/fd/{reading}"


if __name__ == "__main__":
    print(json.dumps(asdict(new_identity())))
