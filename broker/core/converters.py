from django.urls import register_converter

from broker.core.ids import UUID_PATTERN


class IdConverter:
    """`<id:name>`: a UUID in either letter case, passed to the view as lower-case text."""

    regex = UUID_PATTERN

    def to_python(self, value: str) -> str:
        return value.lower()

    def to_url(self, value: object) -> str:
        return str(value)


def register_converters() -> None:
    register_converter(IdConverter, "id")
