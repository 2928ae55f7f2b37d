"""The entry point of `outcome-broker` and `manage.py`."""

import gc
import os
import sys

import django
import psycopg
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import (
    CommandError,
    execute_from_command_line,
    get_commands,
    load_command_class,
)
from django.db import Error as DatabaseError

from broker import __version__
from broker.core.log_formatting import configure_process_logging
from broker.core.problems import Problem
from broker.site import garbage_collection
from broker.site.demo import environment


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "broker.site.settings")
    try:
        _check_encoding()
        if sys.argv[1:2] == ["demo"]:
            environment.isolate_environment()
        if sys.argv[1:2] == ["verify_bundle"]:
            # An auditor runs this anywhere. The settings would create a data directory and keys.
            settings.configure(USE_I18N=False)
            load_command_class("broker.verification", "verify_bundle").run_from_argv(sys.argv)
            return
        # Django would defer a settings error, and then report an unknown command.
        settings.INSTALLED_APPS  # noqa: B018
        if sys.argv[1:] in ([], ["help"], ["--help"], ["-h"]):
            print(_format_overview())
        elif sys.argv[1:] in (["version"], ["--version"]):
            print(__version__)  # Django's `--version` would print Django's.
        else:
            _set_up_django()
            execute_from_command_line()
    except KeyboardInterrupt:
        sys.exit(130)
    except CommandError as error:
        _exit_with_error(str(error), error, status=error.returncode)
    except (Problem, ImproperlyConfigured, OSError, UnicodeError) as error:
        _exit_with_error(str(error), error)
    except (DatabaseError, psycopg.Error) as error:
        _exit_with_error(f"The database cannot be used: {error}", error)


def _check_encoding() -> None:
    """Reject an argument that is not UTF-8. psycopg's own error would name only a codec."""
    for argument in sys.argv[1:]:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise CommandError(f"The argument {argument!a} is not valid UTF-8.") from None


def _set_up_django() -> None:
    gc.disable()
    configure_process_logging()
    django.setup()
    garbage_collection.tune_garbage_collector()


def _format_overview() -> str:
    """Return the list of the broker's commands, without those of Django and other libraries."""
    _set_up_django()
    lines = [
        f"  {name:<20}{load_command_class(app, name).help}"
        for name, app in sorted(get_commands().items())
        if app.split(".")[0] in {"broker", "outcomes", "reconciliation"}
    ]
    return "\n".join(["Usage: outcome-broker COMMAND [--help]", "", *lines])


def _exit_with_error(message: str, error: Exception, *, status: int = 1) -> None:
    if "--traceback" in sys.argv:
        raise error
    print("Error:", *message.split(), file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
