from argparse import ArgumentParser
from typing import Any

from broker.core.actors import Actor
from broker.core.commands import BrokerCommand, ListAction
from broker.core.models import Completion, Disclosure
from broker.core.retention_periods import ZERO_PERIOD_WARNING, is_zero_period
from broker.core.services.partners import add_relationship, resolve_policy
from broker.core.text import normalize_text


class Command(BrokerCommand):
    help = "Join organizations in a partner relationship."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("id", metavar="ID", type=str.strip)
        parser.add_argument(
            "--organizations", metavar="ORG", nargs="+", action=ListAction, required=True
        )
        parser.add_argument(
            "--retention",
            type=str.strip,
            help="a period such as P7Y, or a policy's name; default: keep all",
        )
        parser.add_argument(
            "--completion", type=normalize_text, choices=Completion.values, default="head"
        )
        parser.add_argument(
            "--disclose",
            nargs="+",
            action=ListAction,
            allowed=Disclosure.values,
            default=[],
            metavar="CATEGORY",
            help=", ".join(Disclosure.values),
        )
        parser.add_argument(
            "--allow-keys",
            nargs="+",
            action=ListAction,
            default=[],
            metavar="KEY",
            help="keys that records may hold without disclosing their category, such as codAmount",
        )
        parser.add_argument("--json", action="store_true")

    def handle(self, **options: Any) -> None:
        if options["retention"] and is_zero_period(resolve_policy(options["retention"]).period):
            self.stderr.write(f"Warning: {ZERO_PERIOD_WARNING}")
        relationship = add_relationship(
            options["id"],
            organization_ids=options["organizations"],
            retention=options["retention"],
            completion=options["completion"],
            disclose=options["disclose"],
            allowed_keys=options["allow_keys"],
            by=Actor.for_command(),
        )
        fields = {
            "id": relationship.id,
            "organizationIds": sorted(relationship.organizations.values_list("id", flat=True)),
            "retentionPolicyRef": relationship.retention_policy_id,
            "completion": relationship.completion,
            "disclose": relationship.disclose,
            "allowedKeys": relationship.allowed_keys,
        }
        self.write_fields(fields, as_json=options["json"])
