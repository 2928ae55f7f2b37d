"""A declared connection at run time: its URL, its credentials and its rate limit."""

from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import quote_plus, urlencode

from pydantic import BaseModel, Field, ValidationError

from reconciliation.outbound import http
from reconciliation.outbound.deadlines import Deadline, get_monotonic_time
from reconciliation.outbound.rate_limit import RateLimiter
from reconciliation.specs.schema import ConnectionSpec, OAuth2Spec

DEFAULT_HEADERS = {
    "user-agent": "outcome-broker",
    "accept": "application/json",
    "accept-encoding": "identity",
}
FORM_CONTENT_TYPE = "application/x-www-form-urlencoded"
MAX_TOKEN_RESPONSE_BYTES = 64 * 1024
# In seconds, for a token response whose `expires_in` is missing or null.
DEFAULT_TOKEN_LIFETIME = 300


class Connection:
    def __init__(self, name: str, spec: ConnectionSpec) -> None:
        self.spec = spec
        self.rate_limiter = RateLimiter(name, spec.rate)
        self._client = http.Client(spec)
        self._tokens = _TokenCache(spec.oauth2, self._client) if spec.oauth2 else None
        self._headers = DEFAULT_HEADERS | {k.lower(): v for k, v in spec.headers.items()}

    def fetch_auth_headers(self, deadline: Deadline) -> dict[str, str]:
        """Return the OAuth header, fetching a token if needed. Raises `http.ConnectError`."""
        return {"authorization": f"Bearer {self._tokens.get(deadline)}"} if self._tokens else {}

    def send_request(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str],
        body: bytes | None = None,
        deadline: Deadline,
        max_body_bytes: int,
        reuse: bool = False,
    ) -> http.Response:
        """Call `http.Client.send_request` for `path` under the connection's URL.

        It adds the connection's headers and signature. Only a read may pass `reuse=True`.
        """
        # Any other suffix could change the host that receives the credentials.
        if path[:1] not in ("", "/", "?"):
            raise http.ConnectError("The path must start with /.")
        response = self._client.send_request(
            method,
            self.spec.url + path,
            headers={**self._headers, **headers},
            body=body,
            deadline=deadline,
            max_body_bytes=max_body_bytes,
            reuse=reuse,
            aws_sigv4=self.spec.aws_sigv4,
        )
        # The next request fetches a new token. This request is never retried.
        if response.status == 401 and self._tokens:
            self._tokens.invalidate()
        return response


class _TokenResponse(BaseModel):
    access_token: str = Field(pattern=r"^[\x21-\x7e]+$")
    expires_in: float | None = None


class _TokenCache:
    """Fetches and caches a token by the client credentials grant (RFC 6749, section 4.4)."""

    def __init__(self, spec: OAuth2Spec, client: http.Client) -> None:
        self._spec = spec
        self._client = client
        self._cached: tuple[str, Deadline] | None = None

    def get(self, deadline: Deadline) -> str:
        cached = self._cached
        if cached is None or cached[1].is_expired:
            requested_at = get_monotonic_time()
            grant = self._fetch(deadline)
            lifetime = DEFAULT_TOKEN_LIFETIME if grant.expires_in is None else grant.expires_in
            # Renewed at half its lifetime, so that it cannot expire on the way to the provider.
            cached = self._cached = grant.access_token, Deadline(lifetime / 2, start=requested_at)
        return cached[0]

    def invalidate(self) -> None:
        self._cached = None

    def _fetch(self, deadline: Deadline) -> _TokenResponse:
        spec = self._spec
        form = {**spec.params, "grant_type": "client_credentials"}
        headers = DEFAULT_HEADERS | {"content-type": FORM_CONTENT_TYPE}
        if spec.scope:
            form["scope"] = spec.scope
        if spec.send_credentials == "body":
            form |= {"client_id": spec.client_id, "client_secret": spec.client_secret}
        else:
            credentials = f"{quote_plus(spec.client_id)}:{quote_plus(spec.client_secret)}"
            headers["authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
        try:
            response = self._client.send_request(
                "POST",
                spec.token_url,
                headers=headers,
                body=urlencode(form).encode(),
                deadline=deadline,
                max_body_bytes=MAX_TOKEN_RESPONSE_BYTES,
            )
            if response.status == 200:
                return _TokenResponse.model_validate_json(response.body)
            cause = f"status {response.status}"
        except (http.ConnectError, http.RequestInterruptedError) as error:
            cause = str(error)
        except ValidationError:
            cause = "the response has no valid access_token"
        raise http.ConnectError(f"No OAuth token: {cause}")
