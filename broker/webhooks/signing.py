"""Webhook secrets, which are stored encrypted, and the Standard Webhooks signature headers."""

import base64
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime

from standardwebhooks.webhooks import Webhook as StandardSigner

from broker.core.crypto import build_cipher

_PURPOSE = "webhook-secrets"


def generate_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def encrypt_secret(secret: str) -> str:
    return build_cipher(_PURPOSE).encrypt(secret.encode()).decode()


class Signer:
    def __init__(self, ciphertexts: Iterable[str]) -> None:
        self._signers = [
            StandardSigner(build_cipher(_PURPOSE).decrypt(text).decode()) for text in ciphertexts
        ]

    def build_headers(self, event_id: str, body: bytes) -> dict[str, str]:
        """Return the headers for `body`, signed at the current time with each secret."""
        now = datetime.now(UTC)
        return {
            "webhook-id": event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(key.sign(event_id, now, body) for key in self._signers),
        }
