from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from broker.core.actors import Actor
from broker.core.commands import BrokerCommand
from broker.core.problems import Problem
from reconciliation.recovery.durable import recover
from reconciliation.rules.enums import Reason
from reconciliation.services.reasons import validate_reason


class Command(BrokerCommand):
    help = "Ask the verifier again about UNKNOWN effects. Nothing is sent to a provider."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("effect_ids", metavar="EFFECT_ID", nargs="+")
        parser.add_argument("--reason", metavar="TEXT", required=True)

    def handle(self, *, effect_ids: list[str], reason: str, **_: Any) -> None:
        validate_reason(reason)
        errors = []
        for effect_id in map(str.strip, effect_ids):
            try:
                self.stdout.write(self._recover(effect_id, reason))
            except Problem as problem:
                errors.append(f"{effect_id}: {problem.code}: {problem}")
        if errors:
            raise CommandError(" | ".join(errors))

    def _recover(self, effect_id: str, reason: str) -> str:
        recovery = recover(effect_id, by=Actor.for_command(), reason=reason)
        detail = recovery.effect["reason"] if recovery.read else "already final"
        if recovery.effect["reason"] == Reason.APPROVAL_REQUIRED:
            detail = recovery.effect["claim"]
        return f"{recovery.effect['id']}  {recovery.outcome}" + (f"  ({detail})" if detail else "")
