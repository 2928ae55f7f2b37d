"""JSON logs that contain no body, token or secret.

Exception messages can contain them: PostgreSQL quotes the failing row, and pydantic the input. So
an exception is logged by its type and stack, with its message only if that is known to be safe.
"""

import logging
import logging.config
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson
import psycopg
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from broker.core.problems import Problem

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

# SQLSTATE classes about connections, transactions, resources and locks, never about values.
_SAFE_SQLSTATE_CLASSES = {"08", "25", "28", "3D", "40", "53", "55", "57", "58"}
_MAX_CAUSES = 5


def configure_process_logging() -> None:
    """Apply the setting LOGGING. Only a process that the broker owns may call this."""
    from django.utils.log import configure_logging

    configure_logging(f"{__name__}.configure", settings.LOGGING)


def configure(config: dict[str, Any]) -> None:
    """Apply `config`, as Django's LOGGING_CONFIG, and log warnings and uncaught thread errors."""
    logging.config.dictConfig(config)
    logging.captureWarnings(True)
    threading.excepthook = lambda hook_args: logging.getLogger("threading").error(
        "A thread failed", exc_info=hook_args.exc_value
    )


class ExceptionOnlyFilter(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return bool(record.exc_info)


def format_log_line(at: float, level: str, logger: str, fields: Mapping[str, object]) -> bytes:
    header = {"time": datetime.fromtimestamp(at, UTC), "level": level, "logger": logger}
    return orjson.dumps({**header, **fields}, option=orjson.OPT_UTC_Z)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {"message": _format_message(record)}
        if current := request_id.get():
            fields["requestId"] = current
        if record.exc_info and (error := record.exc_info[1]):
            fields["errors"] = [
                {"error": describe_exception(cause), "stack": _format_stack(cause)}
                for cause in _iter_causes(error)
            ]
        return format_log_line(
            record.created, record.levelname.lower(), record.name, fields
        ).decode()


def describe_exception(error: BaseException) -> str:
    """Return the type of `error`, and the part of its message that is safe to log."""
    name = type(error).__name__
    if isinstance(error.__cause__, psycopg.Error) and type(error).__module__ == "django.db.utils":
        return describe_exception(error.__cause__)
    if isinstance(error, psycopg.Error):
        return f"{name}: {_describe_database_error(error)}"
    if isinstance(error, Problem):
        return f"{name}: {error.code}"
    if isinstance(error, OSError) and error.strerror:
        return f"{name}: {error.strerror}"
    if isinstance(error, ImproperlyConfigured | ImportError):
        return f"{name}: {error}"
    return name


def _describe_database_error(error: psycopg.Error) -> str:
    state = error.sqlstate
    if (
        state[:2] in _SAFE_SQLSTATE_CLASSES
        if state
        else isinstance(error, psycopg.OperationalError)
    ):
        return str(error).partition("\n")[0]
    return " ".join(filter(None, [state, error.diag.table_name, error.diag.constraint_name]))


def _format_message(record: logging.LogRecord) -> str:
    def sanitize(value: object) -> object:
        return describe_exception(value) if isinstance(value, BaseException) else value

    arguments = tuple(map(sanitize, record.args)) if isinstance(record.args, tuple) else record.args
    template = str(sanitize(record.msg))
    text = template % arguments if arguments else template
    return text.encode(errors="replace").decode()


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__


def _format_stack(error: BaseException) -> list[str]:
    return [
        f"{frame.f_code.co_filename}:{number} {frame.f_code.co_name}"
        for frame, number in traceback.walk_tb(error.__traceback__)
    ]
