"""The preview of a provider's request: what an approver sees, and all that an approval allows."""

from dataclasses import replace
from urllib.parse import urlsplit

from broker.core.canonical import to_canonical_json
from broker.core.crypto import compute_hmac
from reconciliation.actions.catalog import Action
from reconciliation.dispatch.providers import get_provider_client
from reconciliation.plugins import Request
from reconciliation.repository import Row
from reconciliation.specs import secrets
from reconciliation.specs.masking import MASK, SecretMasker
from reconciliation.specs.schema import ConnectionSpec

EMPTY_PREVIEW = "{}"


def build_preview(action: Action, request: Request, *, effect_id: str) -> str:
    """Return, as JSON with sorted keys, what `action` sends for `request` under `effect_id`.

    Secrets are masked. `hmac` covers what the masks hide, except the connection's credentials,
    which may be rotated while an approval is pending.
    """
    request = replace(request, effect_id=effect_id)
    spec, connection = action.spec.provider, action.connection and action.connection.spec
    if spec.python:
        sent: Row = {"python": spec.python, "precondition": request.precondition}
    else:
        # Built again, because a request that has been authorized holds credentials.
        outgoing = get_provider_client(action).build_request(request)
        body = (outgoing.body or b"").decode(errors="backslashreplace")
        sent = {"method": spec.method, "target": outgoing.target, "body": body}
        sent["headers"] = outgoing.headers
    hidden = [sent, spec.options, connection and connection.url]
    masker = SecretMasker()
    for secret in secrets.find_connection_secrets(connection) if connection else ():
        masker.add(secret)
    preview = {key: masker.mask_value(value) for key, value in sent.items()}
    preview["hmac"] = compute_hmac("effect-request-preview", to_canonical_json(hidden))
    if connection:
        preview["baseUrl"] = _mask_url_path(connection.url)
        preview["headers"] = _describe_connection_headers(connection) | preview.get("headers", {})
    return to_canonical_json(preview)


def _mask_url_path(url: str) -> str:
    """Keep the origin only. Some APIs take their credential in the path."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}" + (f"/{MASK}" if parts.path else "")


def _describe_connection_headers(connection: ConnectionSpec) -> dict[str, str]:
    headers = {
        name.lower(): value if secrets.PUBLIC_HEADER.fullmatch(name) else MASK
        for name, value in connection.headers.items()
    }
    if connection.oauth2 or connection.aws_sigv4:
        headers["authorization"] = MASK
    return headers
