"""The check of a webhook delivery's signature."""

from collections.abc import Mapping

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from outcome_broker_client.errors import VerificationError
from outcome_broker_client.serialization import decode_json
from outcome_broker_client.types import Event


def verify_webhook(body: bytes | str, headers: Mapping[str, str], *, secret: str) -> Event:
    """Return the event in `body`, the unparsed body of a delivery, if `secret` signed it.

    Raises `VerificationError` if no signature in `headers` matches, or if the delivery's timestamp
    is more than five minutes from the current time.
    """
    verifier = Webhook(secret.strip())
    content = body.encode() if isinstance(body, str) else body
    try:
        verifier.verify(content, dict(headers.items()), json_parse=False)
    except (WebhookVerificationError, ValueError) as error:
        raise VerificationError(f"The delivery failed verification: {error}.") from error
    event: Event = decode_json(bytes(content))
    return event
