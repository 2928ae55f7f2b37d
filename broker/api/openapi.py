"""The OpenAPI description of the token and relationship endpoints."""

from typing import Literal

from pydantic import BaseModel, Field

from broker.api.descriptors import (
    PAGE_QUERY,
    EndpointSpec,
    ResponseSchema,
    ResponseSpec,
    build_page_examples,
    build_page_schema,
    describe_ok,
)
from broker.core.models import Completion, Disclosure


class TokenRequest(BaseModel):
    grant_type: Literal["client_credentials"]
    scope: str = Field("", description="Fewer scopes than the client has, with spaces between.")
    client_id: str = Field("", description="Unless it is sent by HTTP Basic.")
    client_secret: str = Field("", description="Unless it is sent by HTTP Basic.")


class Token(BaseModel):
    access_token: str
    token_type: Literal["Bearer"]
    expires_in: int
    scope: str


class TokenError(BaseModel):
    """RFC 6749, section 5.2."""

    error: str
    error_description: str | None = None


class PartnerRelationship(ResponseSchema):
    id: str
    organization_ids: list[str]
    caller_organization_id: str = Field(description="The member that your client belongs to.")
    retention_policy_ref: str | None
    retention_period: str | None = Field(description="An ISO 8601 duration. Null is for ever.")
    completion: Completion
    disclose: list[Disclosure]
    allowed_keys: list[str] = Field(
        description="Keys that a record may hold, although `disclose` lacks their category."
    )


_TOKENS = {
    "POST /oauth/token": EndpointSpec(
        "get_token",
        "Get an access token",
        {
            200: ResponseSpec("Send it as `Authorization: Bearer TOKEN`.", Token),
            400: ResponseSpec("The request or its scope is not valid.", TokenError),
            401: ResponseSpec("The client is unknown or revoked, or its secret wrong.", TokenError),
        },
        "OAuth 2 client credentials, by HTTP Basic or in the form.",
        body=TokenRequest,
        media_type="application/x-www-form-urlencoded",
        security=[{"clientSecret": []}, {}],
    ),
}
_REFERENCES = {
    "GET /partner-relationships": EndpointSpec(
        "list_relationships",
        "List your relationships",
        describe_ok(build_page_schema(PartnerRelationship), "Relationships, with their policies."),
        query=PAGE_QUERY,
    ),
}
ENDPOINTS = {"tokens": _TOKENS, "references": _REFERENCES}

_RELATIONSHIP = {
    "id": "haulage",
    "organizationIds": ["carrier", "shipper"],
    "callerOrganizationId": "shipper",
    "retentionPolicyRef": "P7Y",
    "retentionPeriod": "P7Y",
    "completion": "head",
    "disclose": [],
    "allowedKeys": ["signedBy"],
}
EXAMPLES = build_page_examples(PartnerRelationship=_RELATIONSHIP) | {
    "TokenRequest": {"grant_type": "client_credentials"},
    "Token": {
        "access_token": "…",
        "token_type": "Bearer",
        "expires_in": 3600,
        "scope": "events:read",
    },
    "TokenError": {"error": "invalid_client"},
}
