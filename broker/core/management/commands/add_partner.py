from argparse import ArgumentParser
from typing import Any

from django.db import transaction

from broker.core.actors import DEFAULT_SCOPES, SCOPES, Actor
from broker.core.commands import BrokerCommand, ListAction
from broker.core.models import Organization
from broker.core.services.partners import add_client, add_organization


class Command(BrokerCommand):
    help = "Create an organization if it is new, and one more API client for it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("org", metavar="ORG", type=str.strip, help="the organization's id")
        parser.add_argument(
            "--name", type=str.strip, help="what the portal calls a new organization"
        )
        parser.add_argument(
            "--scopes",
            action=ListAction,
            allowed=SCOPES,
            help=f"default: {' '.join(DEFAULT_SCOPES)}",
        )
        parser.add_argument("--label", default="", help="what the portal calls the client")
        parser.add_argument("--json", action="store_true")

    def handle(
        self,
        *,
        org: str,
        name: str | None,
        scopes: list[str] | None,
        label: str,
        json: bool,
        **_: Any,
    ) -> None:
        by = Actor.for_command()
        with transaction.atomic():
            organization = Organization.objects.filter(id=org).first()
            organization = organization or add_organization(org, name=name, by=by)
            credentials = add_client(
                organization, scopes=scopes or DEFAULT_SCOPES, label=label, by=by
            )
        if name and name != organization.name:
            self.stderr.write(
                f"{org} keeps its name, {organization.name}. The portal can rename it."
            )
        fields = {
            "organizationId": organization.id,
            "clientId": str(credentials.client),
            "clientSecret": credentials.secret,
            "scopes": credentials.client.scopes,
        }
        if credentials.client.label:
            fields["label"] = credentials.client.label
        self.write_fields(fields, as_json=json)
