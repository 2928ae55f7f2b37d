from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from broker.core.actors import Actor
from broker.core.commands import BrokerCommand
from broker.core.db.replication import disable_standby_timeout
from broker.site.backups.restore import restore_backup


class Command(BrokerCommand):
    help = "Load a backup into a database with no records, and suspend it until `resume`."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)

    def handle(self, *, file: Path, **_: Any) -> None:
        with disable_standby_timeout():
            manifest = restore_backup(file.expanduser(), by=Actor.for_command())
        self.stdout.write(
            f"Restored the backup of {manifest.taken_at}.\n"
            "Dispatch and disposal are paused, and API clients and webhooks are suspended.\n"
            "It knows of no effect sent, hold placed, client revoked or webhook deleted since "
            "then. Start the broker, and review what /admin/data-loss/ lists.\n"
            "Then run: outcome-broker resume\n"
            "If the old broker had stopped before the backup was taken, add --nothing-lost."
        )
