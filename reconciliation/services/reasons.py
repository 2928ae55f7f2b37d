from typing import Annotated

from pydantic import Field

from broker.core.schemas import Reason, Schema, validate_schema


class Why(Schema):
    reason: Annotated[Reason, Field(max_length=2000)]


def validate_reason(reason: str) -> str:
    return validate_schema(Why, {"reason": reason}).reason
