"""Prepares a request for libcurl's AWS Signature Version 4.

Some servers verify the signature over the target as it arrived, and others decode the target and
encode it again. A target that is sent in AWS's canonical encoding is the same to both.
"""

import re
from hashlib import sha256
from urllib.parse import quote, unquote_to_bytes

import pycurl

from reconciliation.specs.schema import AwsSigV4Spec


def canonicalize_target(spec: AwsSigV4Spec, target: str) -> str:
    """Return `target` with the same meaning, in the encoding that `spec.service` signs."""
    path, _, query = target.partition("?")
    if _is_s3(spec):
        path = _canonicalize_s3_path(path)
    else:  # libcurl signs percent-escapes in upper case.
        path = re.sub("%[0-9a-fA-F]{2}", lambda match: match[0].upper(), path)
    parameters = [
        "=".join(_encode_component(part.replace("+", " ")) for part in parameter.split("=", 1))
        for parameter in query.split("&")
        if parameter
    ]
    return f"{path}?{'&'.join(parameters)}" if parameters else path


def build_headers(spec: AwsSigV4Spec, body: bytes | None) -> dict[str, str]:
    """Return the headers to sign, other than `X-Amz-Date` and `Host`, which libcurl adds."""
    headers = {"x-amz-security-token": spec.session_token} if spec.session_token else {}
    if _is_s3(spec):
        headers["x-amz-content-sha256"] = sha256(body or b"").hexdigest()
    return headers


def build_options(spec: AwsSigV4Spec, origin: str, target: str) -> dict[int, object]:
    """Return libcurl's options to sign `target`. It signs `URL`, and sends `REQUEST_TARGET`."""
    path, separator, query = target.partition("?")
    signed_path = path if _is_s3(spec) else re.sub("//+", "/", path)
    return {
        pycurl.URL: origin + signed_path + separator + query,
        pycurl.AWS_SIGV4: f"aws:amz:{spec.region}:{spec.service}",
        pycurl.USERNAME: spec.access_key_id,
        pycurl.PASSWORD: spec.secret_access_key,
    }


def _is_s3(spec: AwsSigV4Spec) -> bool:
    return spec.service in ("s3", "s3-outposts", "s3-express")


def _canonicalize_s3_path(path: str) -> str:
    """Decode `%2F`, as S3 does in a key, unless a proxy could then resolve a dot segment."""
    encoded = "/".join(map(_encode_component, path.split("/")))
    decoded = encoded.replace("%2F", "/")
    return encoded if {".", ".."} & set(decoded.split("/")) else decoded


def _encode_component(text: str) -> str:
    return quote(unquote_to_bytes(text), safe="")
