"""The base class of request schemas, their shared field types, and validation."""

from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from broker.core import ids
from broker.core.problems import FieldError, Problem, format_json_pointer
from broker.core.strict_json import INVALID_CHARACTERS, MAX_NUMBER, JsonError, find_json_errors
from broker.core.timestamps import normalize_timestamp

MAX_ERRORS = 500


class Schema(BaseModel):
    """Rejects unknown fields and coerces no types. Fields are snake_case, or camelCase in JSON."""

    model_config = ConfigDict(
        strict=True, extra="forbid", alias_generator=to_camel, serialize_by_alias=True
    )


def _normalize_id(text: str) -> str:
    if (parsed := ids.parse_id(text)) is None:
        raise ValueError("Use a UUID that the broker returned.")
    return parsed


def _coerce_integral_float(number: object) -> object:
    return int(number) if isinstance(number, float) and number.is_integer() else number


Id = Annotated[
    str, AfterValidator(_normalize_id), WithJsonSchema({"type": "string", "format": "uuid"})
]
Time = Annotated[
    str,
    AfterValidator(normalize_timestamp),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
Name = Annotated[str, Field(min_length=1, max_length=255)]
DeduplicationKey = Name
Version = Annotated[int, Field(ge=0, le=MAX_NUMBER), BeforeValidator(_coerce_integral_float)]


def validate_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This field cannot be blank.")
    return text


Reason = Annotated[str, Field(min_length=1), AfterValidator(validate_not_blank)]


_ERROR_MESSAGES = {
    "missing": ("required", "This field is required."),
    "extra_forbidden": ("unknown-field", "This request has no such field."),
    "model_type": ("invalid", "Input should be an object."),
    "dict_type": ("invalid", "Input should be an object."),
}


def validate_schema[S: Schema](
    schema: type[S], data: object, *, is_secret: Callable[[str], bool] = lambda _key: False
) -> S:
    """Return the parsed JSON `data` as an instance of `schema`.

    Raises `validation-failed` with up to `MAX_ERRORS` field errors. An error's pointer ends before
    any key for which `is_secret` is true.
    """
    json_errors = list(islice(find_json_errors(data), MAX_ERRORS))
    try:
        result = schema.model_validate(data)
    except ValidationError as error:
        reported_paths = {path for path, _, _ in json_errors}
        failures = error.errors(include_url=False, include_input=False)[:MAX_ERRORS]
        unreported = (failure for failure in failures if failure["loc"] not in reported_paths)
        json_errors += map(_convert_pydantic_error, unreported)
    if json_errors:
        is_hidden = cache(lambda key: bool(INVALID_CHARACTERS.search(key)) or is_secret(key))
        errors = [
            FieldError(code, format_json_pointer(path, is_secret=is_hidden), detail)
            for path, code, detail in json_errors[:MAX_ERRORS]
        ]
        raise Problem("validation-failed", errors=list(dict.fromkeys(errors)))
    return result


def _convert_pydantic_error(failure: ErrorDetails) -> JsonError:
    message = failure["msg"].removeprefix("Value error, ").rstrip(".") + "."
    code, detail = _ERROR_MESSAGES.get(failure["type"], ("invalid", message))
    return tuple(step for step in failure["loc"] if step != "[key]"), code, detail
