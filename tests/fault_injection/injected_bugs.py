"""Bugs that the checker must detect. Each is a text replacement in a copy of the source."""

import shutil
from typing import NamedTuple

from tests.support.machine import ROOT


class Bug(NamedTuple):
    file: str
    original: str
    replacement: str
    violation: str
    fault: str = "disconnect_before_commit"

    def inject(self, directory):
        for package in ("broker", "outcomes", "reconciliation", "templates"):
            shutil.copytree(ROOT / package, directory / package)
        shutil.copy(ROOT / "manage.py", directory)
        (directory / self.file).write_text(self.build_source())
        return directory

    def build_source(self):
        source = (ROOT / self.file).read_text()
        assert source.count(self.original) == 1, f"{self.file} has changed: update `original`"
        return source.replace(self.original, self.replacement)


_SEND = "            response = self._call(outgoing, deadline)\n"

BUGS = {
    "retry": Bug(
        "reconciliation/dispatch/providers.py",
        _SEND,
        f"{_SEND}            if response.status >= 500:\n    {_SEND}",
        "second dispatch",
    ),
    # The constraints keep the chain intact, so the symptom is a constraint violation.
    "missing-lock": Bug(
        "outcomes/services/append.py",
        ".select_for_update(no_key=True, skip_locked=not wait)",
        ".all()",
        "server error",
    ),
    "asynchronous-commit": Bug(
        "broker/site/postgres/base.py",
        '"jit": "off",',
        '"synchronous_commit": "off",',
        "lost write",
        "partition_primary",
    ),
    "ignored-cancellation": Bug(
        "broker/core/db/replicated_commit.py",
        "if self._cancellations:",
        "if False:",
        "lost write",
        "partition_primary_and_cancel_commits",
    ),
    "needless-pause": Bug(
        "reconciliation/services/failover.py",
        "if not stored.synchronous:",
        "if True:",
        "writes did not resume",
        "stop_patroni",
    ),
}
