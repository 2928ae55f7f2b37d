import sys
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.core.management.base import CommandError

from broker.core import strict_json
from broker.core.actors import Caller
from broker.core.batches import MAX_ITEM_BYTES
from broker.core.commands import BrokerCommand
from broker.core.ids import parse_id
from broker.core.problems import Problem
from broker.core.schemas import validate_schema
from reconciliation.actions.catalog import Action, Catalog
from reconciliation.actions.config_errors import suggest_name
from reconciliation.dispatch.proposals import Proposal, prepare_proposal
from reconciliation.specs.requests import RequestDefinitionError
from reconciliation.trial.console import Console, escape_unprintable
from reconciliation.trial.examples import ExampleError
from reconciliation.trial.runner import ExitStatus, Trial

_FAILURE_MESSAGES = {
    ExitStatus.REFUSED: "A proposal with this input would be refused.",
    ExitStatus.UNVERIFIED: "This read of the verifier would not resolve an effect correctly.",
}


class Command(BrokerCommand):
    help = "Show an action's request without sending it, and run its precondition and verifier."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.epilog = (
            "Exit status: 0 if the verifier finds present or absent, 3 if a proposal would be "
            "refused, 4 if the verifier proves nothing, is wrong, or its output fails."
        )
        add = parser.add_argument
        add("action", metavar="ACTION")
        add("--input", metavar="JSON", required=True, help="or @FILE, or - for standard input")
        add("--organization", metavar="ID", help="the default is the action's first")
        add("--on-behalf-of", metavar="NAME", help="the proposal's onBehalfOf")
        add("--effect-id", metavar="ID", type=_parse_effect_id, help="look for an existing effect")
        add("--full", action="store_true", help="do not truncate bodies and values")
        add(
            "--example",
            action="store_true",
            help="print the verifier's read as an entry of examples; the report goes to stderr",
        )

    def handle(self, **options: Any) -> None:
        if not settings.BROKER_ACTIONS:
            raise CommandError("Set BROKER_ACTIONS to the path of the actions file.")
        stream = self.stderr if options["example"] else self.stdout
        # `str` replaces the red style that Django gives stderr.
        console = Console(lambda line: stream.write(line, str), is_full=options["full"])
        trial = Trial(Path(settings.BROKER_ACTIONS), console)
        action = _find_action(trial.catalog, options["action"])
        if options["example"] and action.verifier.spec.python:
            raise CommandError("--example needs rules, and the verifier is a class.", returncode=2)
        organization_id = options["organization"] or next(iter(action.spec.organizations), "")
        prepared = prepare_proposal(
            Caller(organization_id, "try_action"),
            _build_proposal(action, options["input"], options["on_behalf_of"]),
            trial.catalog,
            effect_id=options["effect_id"],
        )
        try:
            status = trial.run(
                prepared, is_existing=bool(options["effect_id"]), as_example=options["example"]
            )
        except RequestDefinitionError as error:
            raise CommandError(f"The actions file is invalid. {error}") from None
        except ExampleError as error:
            raise CommandError(f"There is no example: {error}.") from None
        if trial.example:
            self.stdout.write(f"{trial.example},")
        if status is not ExitStatus.OK:
            self.stdout.flush()
            raise CommandError(_FAILURE_MESSAGES[status], returncode=status)


def _parse_effect_id(text: str) -> str:
    if (effect_id := parse_id(text)) is None:
        raise ArgumentTypeError("must be an effect's UUID")
    return effect_id


def _find_action(catalog: Catalog, name: str) -> Action:
    if name not in catalog.actions:
        suggestion = suggest_name(name, catalog.actions) or "."
        message = f"No action named {escape_unprintable(name)} is declared{suggestion}"
        raise CommandError(message, returncode=2)
    return catalog.actions[name]


def _build_proposal(action: Action, argument: str, on_behalf_of: str | None) -> Proposal:
    """Parse `argument`, the value of `--input`, and reject what `POST /effects` rejects."""
    content = _read_input(argument)
    if len(content) > MAX_ITEM_BYTES:
        raise CommandError(f"--input is over {MAX_ITEM_BYTES} bytes.", returncode=2)
    try:
        body = {
            "action": action.name,
            "input": strict_json.loads(content, exact_numbers=True),
            "deduplicationKey": str(uuid4()),
            "onBehalfOf": on_behalf_of,
        }
        return validate_schema(Proposal, body)
    except Problem as problem:
        message = f"The API would reject this proposal. {escape_unprintable(str(problem))}"
        raise CommandError(message, returncode=2) from None


def _read_input(argument: str) -> bytes:
    """Return the JSON text that `argument` holds or names, up to one byte past the limit."""
    if argument != "-" and not argument.startswith("@"):
        return argument.encode()
    with (
        nullcontext(sys.stdin.buffer) if argument == "-" else Path(argument[1:]).open("rb") as file
    ):
        return file.read(MAX_ITEM_BYTES + 1)
