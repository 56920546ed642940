"""New identities pass strict X.509 checks, and a damaged one is reported and left unchanged."""

import base64
import ssl
import subprocess
from dataclasses import replace

import pytest

from broker.identity import FILE_NAME, load_identity, new_identity, save_identity, verify_handshake
from edgebroker.errors import InvalidInput


def test_new_identity_passes_strict_x509_checks(tmp_path):
    identity = new_identity()
    verify_handshake(identity, ssl.VERIFY_X509_STRICT)
    (tmp_path / "ca.pem").write_text(identity.ca)
    command = ["openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", tmp_path / "ca.pem"]
    verified = subprocess.run(command, input=identity.certificate, text=True, capture_output=True)
    assert verified.returncode == 0, verified.stderr


def flip_bit(pem, byte_index):
    first_line, *body, last_line = pem.splitlines()
    der = bytearray(base64.b64decode("".join(body)))
    der[byte_index] ^= 1
    return f"{first_line}\n{base64.encodebytes(der).decode()}{last_line}\n"


@pytest.mark.parametrize(
    ("field", "damage", "expected_message"),
    [
        ("key", lambda pem: pem[:100], "`key` is not the private key"),
        ("key", lambda _: new_identity().key, "`key` is not the private key"),
        # Inside the private scalar: the key still parses, and its public part still matches.
        ("key", lambda pem: flip_bit(pem, 50), "`key` is not the private key"),
        ("key", lambda _: 7, "`key` is missing"),
        ("certificate", lambda pem: pem[:200], "`certificate` is not a valid certificate"),
        ("certificate", lambda pem: flip_bit(pem, -1), "does not verify against `ca`"),
        ("ca", lambda _: new_identity().ca, "does not verify against `ca`"),
        ("ca", lambda _: "text", "`ca` is not a valid certificate"),
        ("admin_token", lambda _: "two words", "`admin_token` is not a token"),
    ],
)
def test_damaged_field_is_named_and_file_is_unchanged(tmp_path, field, damage, expected_message):
    identity = new_identity()
    save_identity(replace(identity, **{field: damage(getattr(identity, field))}), tmp_path)
    content = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InvalidInput, match=expected_message):
        load_identity(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == content


@pytest.mark.parametrize("kept_bytes", [0, 12, 500, 1400])
def test_truncated_identity_is_rejected_and_unchanged(tmp_path, kept_bytes):
    save_identity(new_identity(), tmp_path)
    path = tmp_path / FILE_NAME
    path.write_bytes(content := path.read_bytes()[:kept_bytes])
    with pytest.raises(InvalidInput, match="restore it from a backup"):
        load_identity(tmp_path)
    assert path.read_bytes() == content


def test_identity_with_crlf_line_ends_loads(tmp_path):
    identity = save_identity(new_identity(), tmp_path)
    path = tmp_path / FILE_NAME
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_identity(tmp_path) == identity
