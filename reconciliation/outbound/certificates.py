"""The PEM files of outbound TLS: the default trust store, and checks of a connection's files."""

import re
import ssl
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----[^-]+-----END \1-----")
_open_bundles: list[IO[bytes]] = []


@cache
def get_default_ca_file() -> str:
    """Return the path of a bundle of certifi's roots and the system's, valid in this process.

    libcurl caches a parsed trust store only if it is exactly one file; otherwise each handshake
    would parse every root again. The file has no name, so nothing can delete or replace it.
    """
    defaults = ssl.get_default_verify_paths()
    paths = [Path(name) for name in (certifi.where(), defaults.cafile) if name]
    if defaults.capath:
        paths += Path(defaults.capath).glob("????????.[0-9]")
    certificates: set[bytes] = set()
    for path in paths:
        with suppress(OSError):
            certificates.update(match[0] for match in _PEM_CERTIFICATE.finditer(path.read_bytes()))
    bundle = tempfile.TemporaryFile()  # noqa: SIM115
    _open_bundles.append(bundle)
    bundle.write(b"\n".join(certificates) + b"\n")
    bundle.flush()
    return f"/proc/self/fd/{bundle.fileno()}"


def check_ca_file(path: str) -> None:
    """Raise `OSError` unless `path` is a PEM file with at least one certificate."""
    ssl.create_default_context(cafile=path)


def find_client_certificate_error(certificate: str, key: str | None) -> tuple[str, str] | None:
    """Return the invalid setting's name and the cause, or None if the two files make a pair.

    With no `key`, the key must be in the file `certificate`. A cause never quotes a path, which
    could be a private key that was given in place of its file name.
    """
    name = "client_certificate"
    try:
        content = Path(certificate).read_bytes()
        public_key = x509.load_pem_x509_certificates(content)[0].public_key()
        name = "client_key"
        if not key and b"PRIVATE KEY" not in content:
            return name, "is required, because client_certificate's file has no private key"
        private_key = load_pem_private_key(Path(key).read_bytes() if key else content, None)
    except OSError as error:
        return name, f"must be the path of a readable PEM file: {error.strerror}"
    except TypeError:
        return name, "is encrypted; remove its passphrase"
    except ValueError:
        return name, f"has no valid {name.removeprefix('client_')} in PEM format"
    if private_key.public_key() != public_key:
        return name, "is not the private key of the first certificate in client_certificate"
    return None
