import json
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections

from broker.core.db.replication import require_replication
from broker.core.startup import prepare_database
from broker.core.text import normalize_text


class ListAction(Action):
    """Parse a list separated by spaces or commas, quoted or not, from one option or several.

    If `allowed` is not empty, each item must be in it, ignoring case.
    """

    def __init__(self, *args: Any, allowed: Collection[str] = (), **options: Any) -> None:
        super().__init__(*args, **options)
        self._allowed = allowed

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        text = values if isinstance(values, str) else " ".join(values)
        items = (normalize_text(text) if self._allowed else text).replace(",", " ").split()
        if not items:
            raise ArgumentError(self, "it is empty")
        if self._allowed and (unknown := [item for item in items if item not in self._allowed]):
            raise ArgumentError(self, f"{unknown[0]} is not one of {', '.join(self._allowed)}")
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), *items])


class BrokerCommand(BaseCommand):
    """A command that prepares the database first. Report failure with Problem or CommandError."""

    requires_system_checks = []
    needs_database = True
    suppressed_base_arguments = {
        *("--version", "--settings", "--pythonpath", "--no-color", "--force-color", "--verbosity")
    }

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        def raise_usage_error(message: str) -> NoReturn:
            raise CommandError(f"{message}. See: {prog_name} {subcommand} --help", returncode=2)

        parser = super().create_parser(prog_name, subcommand, **options)
        parser.error = raise_usage_error  # type: ignore[method-assign]  # Omits the usage text.
        return parser

    def run_from_argv(self, argv: list[str]) -> None:
        """Like Django's method, but propagate exceptions to `cli.main`, which formats them all."""
        options = vars(self.create_parser(Path(argv[0]).name, argv[1]).parse_args(argv[2:]))
        try:
            self.execute(**options)
        finally:
            connections.close_all()

    def execute(self, *args: Any, **options: Any) -> str | None:
        self._is_quiet = options.get("verbosity") == 0
        if not self.needs_database:
            return super().execute(*args, **options)
        prepare_database()
        # An operator may run a read-only command, such as `verify_ledger`, on a standby.
        with require_replication(allow_recovery=True):
            return super().execute(*args, **options)

    def write_status(self, line: str) -> None:
        """Write and flush the progress message `line`, unless `--verbosity` is 0."""
        if not self._is_quiet:
            self.stdout.write(line)
            self.stdout.flush()

    def write_fields(self, fields: Mapping[str, object], *, as_json: bool) -> None:
        """Write `fields` as one JSON object if `as_json`, otherwise as aligned lines."""
        if as_json:
            self.stdout.write(json.dumps(fields))
            return
        width = max(map(len, fields))
        for name, value in fields.items():
            text = " ".join(value) if isinstance(value, list) else value
            self.stdout.write(f"{name:<{width}}  {text or 'none'}")
