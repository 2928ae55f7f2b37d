from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from broker.core.commands import BrokerCommand
from broker.site.backups.backup import create_backup


class Command(BrokerCommand):
    help = "Write the database and the keys to one file, readable only by its owner."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)

    def handle(self, *, file: Path, **_: Any) -> None:
        manifest = create_backup(file.expanduser().resolve())
        self.stdout.write(f"Wrote {file}, as of {manifest.taken_at}. It holds the keys: guard it.")
