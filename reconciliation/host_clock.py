"""This host's clocks. A finality delay has elapsed only if they and the database's agree."""

import time
from functools import cache
from pathlib import Path

from reconciliation.outbound.deadlines import get_monotonic_time
from reconciliation.rules.evidence import HostClock

_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


def read_host_clock() -> HostClock:
    return HostClock(_read_boot_id(), round(get_monotonic_time(), 3), round(time.time(), 3))


@cache
def _read_boot_id() -> str | None:
    """Return the boot id, or None outside Linux. Equal ids mean a shared uptime clock."""
    return _BOOT_ID_PATH.read_text()[:13] if _BOOT_ID_PATH.exists() else None
