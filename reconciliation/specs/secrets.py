"""Finds the secrets of an actions file, so that a report can mask them."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from psycopg.conninfo import conninfo_to_dict

from reconciliation.specs.masking import SecretMasker
from reconciliation.specs.schema import ConnectionSpec
from reconciliation.specs.variables import VARIABLE, get_variable

# Every other header of a connection counts as a credential.
PUBLIC_HEADER = re.compile(r"accept(-.+)?|content-type|user-agent|.*-version", re.IGNORECASE)
# The values in `Cookie: a=1; b=2` or `Token token="1"`, which a response may echo separately.
_HEADER_PARAMETER = re.compile(r'="?([^\s;,"=]{8,})')


def add_variables(masker: SecretMasker, file_text: str) -> None:
    """Mask the value of each `${NAME}` in `file_text` as `${NAME}`."""
    for match in VARIABLE.finditer(file_text):
        # A connection's `url` loses its trailing slash.
        masker.add(get_variable(match[1]).rstrip("/"), match[0])


def find_connection_secrets(spec: ConnectionSpec) -> Iterator[str]:
    """Yield the credentials of a connection, whether or not they come from variables."""
    for name, value in spec.headers.items():
        if not PUBLIC_HEADER.fullmatch(name):
            yield from find_header_secrets(name, value)
    if spec.oauth2:
        yield spec.oauth2.client_secret
    if aws := spec.aws_sigv4:
        yield from (aws.access_key_id, aws.secret_access_key, aws.session_token or "")
    if spec.proxy:
        yield unquote(urlsplit(spec.proxy).password or "")
    if spec.is_database:
        yield str(conninfo_to_dict(spec.url).get("password", ""))


def find_header_secrets(name: str, value: str) -> Iterator[str]:
    """Yield the credential in a header's `value`, without its scheme, and the parts of it."""
    scheme, _, credential = value.partition(" ")
    if not (name.lower().endswith("authorization") and credential):
        scheme, credential = "", value
    yield credential.strip()
    yield from _HEADER_PARAMETER.findall(credential)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(credential).decode().partition(":")
            # Some APIs take the key as the user name, with a placeholder for the password.
            yield password if len(password) > 1 else user
