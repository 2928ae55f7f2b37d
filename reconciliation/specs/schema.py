"""The pydantic schema of the actions file. `actions.validation` has the cross-table checks."""

import json
import pkgutil
import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainValidator,
    model_validator,
)

from broker.core.retention_periods import parse_period
from reconciliation.rules.cel.compiler import Options
from reconciliation.rules.cel.syntax import Node
from reconciliation.rules.cel.values import EvaluationError
from reconciliation.rules.enums import Finding
from reconciliation.rules.evidence import PRESENCE_RULE_OPTIONS, RULE_OPTIONS
from reconciliation.specs.expressions import Expression, OutputExpression
from reconciliation.specs.inputs import MAX_ERRORS, InputSchema
from reconciliation.specs.request_templates import (
    BodyFormat,
    BodyTemplate,
    HeaderTemplate,
    PagePosition,
    find_body_format,
)
from reconciliation.specs.templates import (
    FIELD_PATTERN,
    OUTPUT_PREFIX,
    PRECONDITION_PREFIX,
    ClaimTemplate,
    PathTemplate,
    SqlTemplate,
    Template,
)

YEAR_SECONDS = 366 * 86400
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_RESERVED_HEADERS = {"idempotency-key", "content-length", "transfer-encoding", "connection"}
# A request's own `headers` also cannot change its framing or its credentials.
RESERVED_REQUEST_HEADERS = {
    *_RESERVED_HEADERS,
    *("host", "expect", "te", "trailer", "upgrade", "keep-alive", "proxy-connection"),
    *("content-encoding", "accept-encoding", "authorization", "proxy-authorization"),
    *("x-amz-date", "x-amz-content-sha256", "x-amz-security-token"),
}
_TRACING_HEADER = re.compile(r"request-?id|correlation|trace|baggage|user-agent", re.IGNORECASE)


def _build_string_validator[T](build: Callable[[str], T]) -> PlainValidator:
    def validate(value: object) -> T:
        if not isinstance(value, str) or not value.strip():
            raise ValueError("must be a string that is not blank")
        if "\0" in value:
            raise ValueError("must not contain a NUL character")
        return build(value)

    return PlainValidator(validate)


def _import_class(path: str) -> type:
    if not re.fullmatch(r"[\w.]+:[\w.]+", path):
        raise ValueError('must look like "package.module:Class"')
    try:
        target = pkgutil.resolve_name(path)
    except Exception as error:
        raise ValueError(f"cannot be imported: {type(error).__name__}: {error}") from None
    if not isinstance(target, type):
        raise ValueError("must name a class")
    return target


def _validate_class_path(path: str) -> str:
    _import_class(path)
    return path


def _parse_input_schema(value: object) -> InputSchema:
    if not isinstance(value, dict):
        raise ValueError("must be a table that holds a JSON Schema")
    return InputSchema(value)


def _validate_http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[\x21-\x7e]+", url):
        raise ValueError("must be an http:// or https:// URL, in ASCII and without spaces")
    if parts.username is not None:
        raise ValueError("must not contain credentials; put them in headers")
    return url


def _validate_proxy_url(url: str) -> str:
    url = url.strip()
    if not url.startswith("http://"):
        raise ValueError("must look like http://proxy.example.com:3128")
    _validate_http_url(re.sub(r"(?<=//)[^/]*@", "", url))
    return url


def _validate_connection_url(url: str) -> str:
    url = url.strip()
    if url.startswith(("postgresql://", "postgres://")):
        try:
            conninfo_to_dict(url)
        except ProgrammingError:
            # psycopg's message would quote the password.
            raise ValueError("is not a valid PostgreSQL URL") from None
        return url
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with https://, http:// or postgresql://")
    if "?" in url or "#" in url:
        raise ValueError("must have no query or fragment; put a query in the path")
    return _validate_http_url(url).rstrip("/")


def validate_header_name(name: str, reserved: set[str]) -> None:
    """Raise `ValueError` if `name` is malformed, or is in `reserved` in lower case."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError(f"{name!r} is not a header name")
    if name.lower() in reserved:
        raise ValueError(f"{name} is set by the broker")


def _validate_request_headers(headers: dict[str, HeaderTemplate]) -> dict[str, HeaderTemplate]:
    names = [name.lower() for name in headers]
    for name in headers:
        if name.lower() == "authorization":
            raise ValueError(f"{name} is a credential; set it on the connection")
        if name.lower() == "content-type":
            raise ValueError(f"{name} is set by the key content_type")
        if names.count(name.lower()) > 1:
            raise ValueError(f"{name} is repeated")
        validate_header_name(name, RESERVED_REQUEST_HEADERS)
    return headers


def _validate_content_type(content_type: str) -> str:
    if not re.fullmatch(r"[\w.+-]+/[\w.+-]+( *;[\x20-\x7e]*)?", content_type, re.ASCII):
        raise ValueError('must be a media type, such as "application/xml"')
    return content_type


def _validate_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        validate_header_name(name, _RESERVED_HEADERS)
        if not re.fullmatch(r"[\x20-\x7e]*", value.strip()):
            raise ValueError(f"{name} must be one line of ASCII")
    return {name: value.strip() for name, value in headers.items()}


def _join_output_table(value: object) -> object:
    """Convert a table of CEL expressions to the source of one map. Other values are unchanged."""
    if not isinstance(value, dict):
        return value
    for name, source in value.items():
        if not isinstance(source, str):
            raise ValueError(f"{name} must be a string that holds a CEL expression")
        try:
            Expression(source, PRESENCE_RULE_OPTIONS)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
    # The newline ends a comment in `source`.
    members = (f"{json.dumps(name, ensure_ascii=False)}: {value[name]}\n" for name in sorted(value))
    return "{" + ", ".join(members) + "}"


def _require_pattern(pattern: str, message: str, value: str) -> str:
    if not re.fullmatch(pattern, value):
        raise ValueError(message)
    return value


def _walk_payload(tree: Node) -> Iterable[Node]:
    """Yield the nodes of a body expression, except those of a JSON-RPC request's `id`."""
    keys = [key.value for key in tree.children[::2]] if tree.kind == "map" else []
    if "jsonrpc" not in keys:
        return tree.walk()
    members = zip(keys, tree.children[1::2], strict=True)
    return (node for key, value in members if key != "id" for node in value.walk())


def _parse_json_string(value: object) -> object:
    """Accept JSON text in place of a TOML value, since TOML has no null."""
    return json.loads(value) if isinstance(value, str) else value


def _to_uppercase(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


def _require_cel_string(source: object) -> object:
    if not isinstance(source, str):
        raise ValueError("""must be a string of CEL, such as "{'id': input.id}\"""")
    return source


Body = Annotated[
    Expression,
    _build_string_validator(partial(Expression, options=Options())),
    BeforeValidator(_require_cel_string),
]
Header = Annotated[HeaderTemplate, _build_string_validator(HeaderTemplate)]
ReadHeader = Annotated[
    HeaderTemplate, _build_string_validator(partial(HeaderTemplate, is_read=True))
]
ReadBody = Annotated[BodyTemplate, _build_string_validator(partial(BodyTemplate, is_read=True))]
Rule = Annotated[Expression, _build_string_validator(partial(Expression, options=RULE_OPTIONS))]
PresenceRule = Annotated[
    Expression, _build_string_validator(partial(Expression, options=PRESENCE_RULE_OPTIONS))
]
Output = Annotated[
    OutputExpression,
    _build_string_validator(partial(OutputExpression, options=PRESENCE_RULE_OPTIONS)),
    BeforeValidator(_join_output_table),
]
Text = Annotated[Template, _build_string_validator(Template)]
Claim = Annotated[ClaimTemplate, _build_string_validator(ClaimTemplate)]
Path = Annotated[PathTemplate, _build_string_validator(PathTemplate)]
ClassPath = Annotated[str, _build_string_validator(_validate_class_path)]
FilePath = Annotated[str, _build_string_validator(str)]
AwsName = Annotated[
    str,
    AfterValidator(
        partial(_require_pattern, r"[A-Za-z0-9_-]{1,64}", "must be a name such as us-east-1 or s3")
    ),
]
AwsCredential = Annotated[
    str, AfterValidator(partial(_require_pattern, r"[\x21-\x7e]+", "must be ASCII without spaces"))
]
Timeout = Annotated[float, Field(gt=0, le=600)]
Delay = Annotated[float, Field(ge=0, le=YEAR_SECONDS)]
Status = Annotated[int, Field(ge=200, lt=500)]


class BaseSpec(BaseModel):
    """A TOML table of the actions file."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    def reject_keys(self, keys: tuple[str, ...], reason: str) -> None:
        """Raise `ValueError` with `reason` if the table sets any of `keys`."""
        for key in keys:
            if key in self.model_fields_set:
                raise ValueError(f"{type(self).model_fields[key].alias or key} {reason}")


class OAuth2Spec(BaseSpec):
    token_url: Annotated[str, AfterValidator(_validate_http_url)]
    client_id: str
    client_secret: str = Field(repr=False)
    scope: str | None = None
    send_credentials: Literal["basic", "body"] = "basic"
    params: dict[str, str] = {}


class AwsSigV4Spec(BaseSpec):
    region: AwsName
    service: AwsName
    access_key_id: AwsCredential = Field(repr=False)
    secret_access_key: AwsCredential = Field(repr=False)
    session_token: AwsCredential | None = Field(default=None, repr=False)


class ConnectionSpec(BaseSpec):
    url: Annotated[str, AfterValidator(_validate_connection_url)] = Field(repr=False)
    headers: Annotated[dict[str, str], AfterValidator(_validate_headers)] = Field(
        default={}, repr=False
    )
    oauth2: OAuth2Spec | None = None
    aws_sigv4: AwsSigV4Spec | None = None
    ca_file: str | None = None
    client_certificate: FilePath | None = None
    client_key: FilePath | None = Field(default=None, repr=False)
    proxy: Annotated[str, AfterValidator(_validate_proxy_url)] | None = Field(
        default=None, repr=False
    )
    rate: Annotated[float, Field(ge=0.0001)] | None = None

    @property
    def is_database(self) -> bool:
        return self.url.startswith("postgres")

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.is_database:
            http_keys = ("headers", "oauth2", "aws_sigv4", "proxy")
            self.reject_keys(http_keys, "is only for an HTTP connection")
            if self.ca_file and "sslrootcert" in conninfo_to_dict(self.url):
                raise ValueError("has both ca_file and sslrootcert in its url; keep one")
        if not self.url.startswith("https://"):
            self.reject_keys(("client_certificate", "client_key"), "is only for an https:// URL")
        if not self.client_certificate:
            self.reject_keys(("client_key",), "needs client_certificate")
        return self

    @model_validator(mode="after")
    def _validate_authentication(self) -> Self:
        if self.oauth2 and self.aws_sigv4:
            raise ValueError("has both oauth2 and aws_sigv4; keep one")
        scheme = "oauth2" if self.oauth2 else "aws_sigv4" if self.aws_sigv4 else None
        if scheme and "authorization" in map(str.lower, self.headers):
            raise ValueError(f"has both {scheme} and an Authorization header; keep one")
        return self


class CallSpec(BaseSpec):
    """A call that a plug-in class can implement, by a method named `METHOD`."""

    METHOD: ClassVar[str]

    connection: str | None = None
    python: ClassPath | None = None
    options: dict[str, JsonValue] = {}
    timeout: Timeout = 10

    @property
    def python_class(self) -> type | None:
        return _import_class(self.python) if self.python else None

    @model_validator(mode="after")
    def _validate_plugin(self) -> Self:
        if self.python is None:
            self.reject_keys(("options",), "is only for a Python class")
        elif not callable(getattr(self.python_class, self.METHOD, None)):
            raise ValueError(f"{self.python} has no method {self.METHOD}(request)")
        return self


class PolicySpec(CallSpec):
    METHOD = "decide"

    python: ClassPath
    timeout: Timeout = 5


class RequestSpec(CallSpec):
    """A call that may be an HTTP request. `specs.requests` builds it."""

    REQUEST_KEYS: ClassVar = ("method", "headers", "json_body", "form", "body", "content_type")

    method: str
    path: Path | None = None
    headers: Annotated[dict[str, Header], AfterValidator(_validate_request_headers)] = {}
    json_body: Body | None = Field(default=None, alias="json")
    form: Body | None = None
    body: Annotated[BodyTemplate, _build_string_validator(BodyTemplate)] | None = None
    content_type: Annotated[str, AfterValidator(_validate_content_type)] | None = None

    @property
    def body_expression(self) -> Expression | None:
        return self.json_body or self.form

    @property
    def templates(self) -> dict[tuple[str, ...], Template]:
        """The templates of the request, by their keys within this table."""
        templates: dict[tuple[str, ...], Template] = {
            (key,): value for key, value in self if isinstance(value, Template)
        }
        return templates | {("headers", name): value for name, value in self.headers.items()}

    @property
    def selecting_fields(self) -> set[str]:
        """The fields that select what the request acts on, named as in a template.

        An id that only traces or correlates the request selects nothing.
        """
        fields = {
            field
            for key, template in self.templates.items()
            if not (key[0] == "headers" and _TRACING_HEADER.search(key[1]))
            for field in template.fields
        }
        if expression := self.body_expression:
            fields |= {".".join(path) for path in expression.input_paths}
            if any(node == Node("variable", "effectId") for node in _walk_payload(expression.tree)):
                fields.add("effectId")
            fields |= expression.variables & {"organizationId"}
        return fields

    @model_validator(mode="after")
    def _validate_body(self) -> Self:
        bodies = {"json": self.json_body, "form": self.form, "body": self.body}
        keys = [key for key, value in bodies.items() if value]
        if len(keys) > 1:
            raise ValueError(f"has both {keys[0]} and {keys[1]}; keep one")
        if not self.content_type:
            self.reject_keys(("body",), "needs a content_type, which its values are escaped for")
        elif self.body:
            self.body.validate_syntax(self.content_type)
        elif not keys:
            raise ValueError("content_type is only for json, form or body")
        elif find_body_format(self.content_type) is not (
            expected := BodyFormat.JSON if self.json_body else BodyFormat.FORM
        ):
            raise ValueError(f"content_type must be {expected.value} in UTF-8, to match {keys[0]}")
        return self


class ProviderSpec(RequestSpec):
    METHOD = "send"

    method: Annotated[
        Literal["POST", "PUT", "PATCH", "DELETE", "GET"], BeforeValidator(_to_uppercase)
    ] = "POST"
    rejected_statuses: list[Annotated[int, Field(ge=300, le=599)]] = []

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if self.python:
            http_keys = ("path", *self.REQUEST_KEYS, "rejected_statuses")
            self.reject_keys(http_keys, "is not for a Python provider")
        elif not (self.connection and self.path):
            raise ValueError("needs connection and path, or python")
        return self


class ReadSpec(RequestSpec):
    RULES: ClassVar[tuple[str, ...]]

    timeout: Timeout = 5
    method: Annotated[Literal["GET", "HEAD", "POST"], BeforeValidator(_to_uppercase)] = "GET"
    headers: Annotated[dict[str, ReadHeader], AfterValidator(_validate_request_headers)] = {}
    body: ReadBody | None = None
    sql: Annotated[SqlTemplate, _build_string_validator(SqlTemplate)] | None = None
    statuses: Annotated[list[Status], Field(min_length=1)] = [200]
    next_page: Rule | None = None
    max_pages: Annotated[int, Field(ge=1, le=10_000)] = 100
    row_security: bool = False
    output: Output | None = None

    @property
    def template(self) -> Template | None:
        return self.path or self.sql

    @property
    def can_give_output(self) -> bool:
        return bool(self.output or self.python)

    @property
    def required_rules(self) -> tuple[str, ...]:
        return self.RULES

    @property
    def rules(self) -> dict[str, Expression]:
        """The expressions that run on a response."""
        return {
            key: rule
            for key, rule in self
            if isinstance(rule, Expression) and key not in self.REQUEST_KEYS
        }

    @property
    def response_expressions(self) -> dict[tuple[str | int, ...], Expression]:
        """`rules` and any other expression that runs on a response, by key within this table."""
        return {(key,): rule for key, rule in self.rules.items()}

    @property
    def verdict_rules(self) -> dict[str, Expression]:
        """The expressions that give the finding, by a name such as `checks[0]`."""
        return {
            f"checks[{key[1]}]" if key[0] == "checks" else str(key[0]): rule
            for key, rule in self.response_expressions.items()
            if key[0] in (*self.RULES, "checks")
        }

    @property
    def position_fields(self) -> set[str]:
        """Which of `page` and `cursor` the request uses."""
        templates = filter(None, (self.body, *self.headers.values()))
        variables = self.body_expression.variables if self.body_expression else set()
        return (variables & set(PagePosition._fields)).union(
            *(template.position_fields for template in templates)
        )

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if [self.path, self.sql, self.python].count(None) != 2:
            raise ValueError("needs exactly one of path, sql and python")
        if not self.path:
            http_keys = (*self.REQUEST_KEYS, "statuses", "next_page", "max_pages")
            self.reject_keys(http_keys, "is only for an HTTP read")
        if self.method != "POST":
            self.reject_keys(("json_body", "form", "body"), 'needs method = "POST"')
        if not self.sql:
            self.reject_keys(("row_security",), "is only for a SQL read")
        if self.python:
            keys = ("examples", "output", "checks", *self.RULES)
            self.reject_keys(keys, "is not for a Python class")
            return self
        self.reject_keys(
            ("finds_effect_id",), "is only for a Python class; rules show it by themselves"
        )
        for key in ("connection", *self.required_rules):
            if getattr(self, key) is None:
                raise ValueError(f"{key} is required")
        return self


class Check(BaseSpec):
    """A rule of a precondition, and the `message` that the caller gets if it is false."""

    holds: PresenceRule
    message: Claim


class PreconditionSpec(ReadSpec):
    METHOD = "holds"
    RULES = ("holds",)

    holds: PresenceRule | None = None
    checks: Annotated[list[Check], Field(max_length=MAX_ERRORS)] = []

    @property
    def required_rules(self) -> tuple[str, ...]:
        return () if self.checks else self.RULES

    @property
    def response_expressions(self) -> dict[tuple[str | int, ...], Expression]:
        expressions = super().response_expressions
        for index, check in enumerate(self.checks):
            expressions["checks", index, "holds"] = check.holds
        return expressions


class Example(BaseSpec):
    verdict: Annotated[Finding, Field(strict=False)]
    input: Annotated[dict[str, JsonValue], BeforeValidator(_parse_json_string)] = {}
    effect_id: str = Field(default="example-effect", alias="effectId")
    organization_id: str = Field(default="example-organization", alias="organizationId")
    on_behalf_of: str | None = Field(default=None, alias="onBehalfOf")
    status: int = 200
    headers: dict[str, str] = {}
    # A string is the raw response body, which is how to write JSON's null in TOML.
    body: JsonValue = ""
    rows: Annotated[list[dict[str, JsonValue]], BeforeValidator(_parse_json_string)] = []


class VerifierSpec(ReadSpec):
    METHOD = "read"
    RULES = ("present", "absent")

    present: PresenceRule | None = None
    absent: Rule | None = None
    final_after: Delay
    final_after_uncertain: Annotated[Delay, Field(gt=0)] = 86400
    finds_effect_id: bool = False
    succeeds: Annotated[
        list[Annotated[int, Field(ge=1)]],
        BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    ] = []
    examples: list[Example] = []


class Claims(BaseSpec):
    committed: Claim
    disproved: Claim


class ApprovalSpec(BaseSpec):
    """`expires` is the number of seconds for which a proposal can be approved."""

    when: Rule | None = None
    expires: Annotated[Delay, Field(gt=0)] = 86400

    def is_required(self, variables: dict[str, object]) -> bool:
        """Return True unless `when` yields exactly false, so that an error never skips a person."""
        try:
            return self.when is None or self.when.evaluate(variables) is not False
        except EvaluationError:
            return True


class ActionSpec(BaseSpec):
    description: Annotated[str, Field(max_length=2000)] = ""
    organizations: list[str]
    subject: Text
    case_sensitive: bool = False
    input: Annotated[InputSchema, PlainValidator(_parse_input_schema)]
    provider: ProviderSpec
    verifier: str
    claims: Claims
    identity: list[Annotated[str, Field(pattern=rf"^{FIELD_PATTERN}$")]] | None = None
    precondition: PreconditionSpec | None = None
    policy: Annotated[
        PolicySpec | None,
        BeforeValidator(lambda value: {"python": value} if isinstance(value, str) else value),
    ] = None
    approval: ApprovalSpec | None = None
    recheck: Annotated[list[Delay], Field(max_length=100)] | None = None
    reverify: Annotated[list[Annotated[Delay, Field(gt=0)]], Field(max_length=100)] = []
    recovery: Literal["manual", "automatic"] = "manual"
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 16
    max_unknown: Annotated[int, Field(ge=1, le=1_000_000)] = 500
    overdue_after: Annotated[Delay, Field(gt=0)] = 3600
    retention: Annotated[str | None, _build_string_validator(parse_period)] = None

    @cached_property
    def precondition_fields(self) -> set[str]:
        """The fields in the provider's templates that name the precondition's output."""
        fields = (field for item in self.provider.templates.values() for field in item.fields)
        return self.filter_output_fields(fields, PRECONDITION_PREFIX, self.precondition)

    @cached_property
    def needs_precondition_output(self) -> bool:
        """Whether the provider's request can be built only after the precondition is read."""
        if not (self.precondition and self.precondition.can_give_output):
            return False
        body = self.provider.body_expression
        is_in_body = body and body.precondition_paths
        return bool(self.provider.python or self.precondition_fields or is_in_body)

    def find_output_fields(self, verifier: VerifierSpec) -> set[str]:
        """Return the fields in `claims.committed` that name the output of `verifier`."""
        return self.filter_output_fields(self.claims.committed.fields, OUTPUT_PREFIX, verifier)

    def filter_output_fields(
        self, fields: Iterable[str], prefix: str, read: ReadSpec | None
    ) -> set[str]:
        """Return the `fields` that start with `prefix`, unless those are input fields.

        They are if `read` can give no output, or if `input` declares a field of that name.
        """
        if not (read and read.can_give_output) or prefix[:-1] in self.input.declared_fields:
            return set()
        return {field for field in fields if field.startswith(prefix)}


class FileSpec(BaseSpec):
    connections: dict[str, ConnectionSpec] = {}
    verifiers: dict[str, VerifierSpec] = {}
    preconditions: dict[str, PreconditionSpec] = {}
    actions: dict[str, ActionSpec] = {}
