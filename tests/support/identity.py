"""oidc-provider-mock on loopback, and a TOTP code generator."""

import base64
import hashlib
import threading
import time

import httpx
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP

# Entra ID's UserInfo endpoint has a fixed set of claims. The others are in the ID token only.
ID_TOKEN_ONLY_CLAIMS = {"oid", "tid", "xms_edov", "preferred_username", "ver"}


def generate_totp_code(key, *, steps_ahead=0):
    totp = TOTP(base64.b32decode(key), 6, SHA1(), 30)
    return totp.generate(time.time() + 30 * steps_ahead).decode()


class IdentityProvider:
    """An OpenID Connect server. `variables` configure a broker to use it."""

    def __init__(self):
        import oidc_provider_mock
        from werkzeug.serving import make_server

        app = oidc_provider_mock.app()
        app.after_request(self._process_response)
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        self._parameters = {}
        self.userinfo_overrides = {}
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.variables = {
            "BROKER_OIDC_ISSUER": self.url,
            "BROKER_OIDC_CLIENT_ID": "portal",
            "BROKER_OIDC_CLIENT_SECRET": "portal-secret",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def set_claims(self, subject, claims):
        httpx.put(f"{self.url}/users/{subject}", json=claims, trust_env=False).raise_for_status()

    def assert_client_was_authenticated(self):
        """Check the last flow's client secret and PKCE verifier, which the server ignores."""
        digest = hashlib.sha256(self._parameters["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        assert self._parameters["code_challenge"] == challenge
        assert self._parameters["client_secret"] == self.variables["BROKER_OIDC_CLIENT_SECRET"]

    def _process_response(self, response):
        import flask

        self._parameters |= flask.request.values.to_dict()
        if flask.request.authorization and flask.request.authorization.password:
            self._parameters["client_secret"] = flask.request.authorization.password
        if flask.request.path == "/userinfo":
            claims = {k: v for k, v in response.json.items() if k not in ID_TOKEN_ONLY_CLAIMS}
            return flask.jsonify(claims | self.userinfo_overrides)
        if response.mimetype == "text/html":
            # Its pages link a stylesheet on a CDN, which no test may fetch.
            response.data = response.data.replace(b"https://cdn.", b"/cdn.")
        return response
