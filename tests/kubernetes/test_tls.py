"""The node accepts the CA of an old cluster, as kubectl does, and still verifies the server."""

import asyncio
import datetime
import ipaddress
import json
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

pytest.importorskip("kubernetes", reason="install the `kubernetes` extra")

from node_exporter.kubernetes.api import ApiError, connect


def write_old_certificates(directory):
    """Write a CA and a server certificate that have no key identifiers."""
    directory.mkdir()
    ca_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for name, key, extension in (
        ("ca", ca_key, x509.BasicConstraints(True, None)),
        ("server", server_key, address),
    ):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={common_name}") for common_name in ("ca", name))
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
        certificate = builder.add_extension(extension, True).sign(ca_key, hashes.SHA256())
        (directory / f"{name}.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (directory / "server.key").write_bytes(server_key.private_bytes(*key_format))


async def call_server(server_directory, ca_file, kubeconfig):
    async def answer_request(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}")
        writer.close()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_directory / "server.crt", server_directory / "server.key")
    async with await asyncio.start_server(answer_request, "127.0.0.1", ssl=context) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        content = {
            "clusters": [{"name": "old", "cluster": {"server": url, "certificate-authority": str(ca_file)}}],
            "users": [{"name": "old", "user": {"token": "token"}}],
            "contexts": [{"name": "old", "context": {"cluster": "old", "user": "old"}}],
            "current-context": "old",
        }
        kubeconfig.write_text(json.dumps(content))
        async with connect("jobs") as api:
            return await api.call("GET", "/version")


def test_an_old_ca_is_accepted_under_strict_defaults(tmp_path, monkeypatch):
    def create_strict_context(create_context=ssl.create_default_context, **options):
        context = create_context(**options)
        # The default since Python 3.13.
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    kubeconfig = tmp_path / "kubeconfig"
    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in "old", "other":
        write_old_certificates(tmp_path / name)
    assert asyncio.run(call_server(tmp_path / "old", tmp_path / "old/ca.crt", kubeconfig)) == {}
    with pytest.raises(ApiError, match="certificate verify failed"):
        asyncio.run(call_server(tmp_path / "old", tmp_path / "other/ca.crt", kubeconfig))
