"""A certificate authority for tests, and TLS server contexts that use it."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class CertificateAuthority:
    """Writes its PEM files to `directory`. `ca_file` is the path of its own certificate."""

    def __init__(self, directory, name="authority"):
        self._directory, self._name = directory, name
        self._key = ec.generate_private_key(ec.SECP256R1())
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self.ca_file = self._write_certificate(name, self._key, constraints, valid_days=1)

    def issue_certificate(self, name, *, address="127.0.0.1", valid_days=1):
        """Return the paths of a new certificate for `address`, and of its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        key_path = self._directory / f"{name}.key"
        key_path.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))])
        return self._write_certificate(name, key, addresses, valid_days), str(key_path)

    def create_server_context(self, version=ssl.TLSVersion.TLSv1_3, *, mutual=False, **options):
        """With `mutual`, it requires a client certificate. `options` go to `issue_certificate`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = context.maximum_version = version
        context.load_cert_chain(*self.issue_certificate("server", **options))
        if mutual:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(self.ca_file)
        return context

    def _write_certificate(self, name, key, extension, valid_days):
        now, path = datetime.now(UTC), self._directory / f"{name}.pem"
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string(f"CN={self._name}"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=7),
            now + timedelta(days=valid_days),
        )
        certificate = builder.add_extension(extension, False).sign(self._key, hashes.SHA256())
        path.write_bytes(certificate.public_bytes(PEM))
        return str(path)
