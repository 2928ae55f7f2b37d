from argparse import ArgumentParser
from typing import Any

from broker.accounts.services import add_staff
from broker.core.actors import ROLES, Actor
from broker.core.commands import BrokerCommand, ListAction


class Command(BrokerCommand):
    help = "Add a staff member who can sign in to the portal, and print the password."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME", type=str.strip)
        parser.add_argument(
            "--role", action=ListAction, allowed=ROLES, required=True, help=", ".join(ROLES)
        )
        parser.add_argument("--json", action="store_true")

    def handle(self, *, name: str, role: list[str], json: bool, **_: Any) -> None:
        new = add_staff(name, roles=role, actor=Actor.for_command())
        self.write_fields({"username": new.user.username, "password": new.password}, as_json=json)
