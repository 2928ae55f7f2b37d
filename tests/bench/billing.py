"""A fake billing system, as plug-ins. An id's prefix selects its behaviour, also over HTTP."""

from reconciliation.plugins import Finding, Observed

COMMITTED, UNKNOWN, DISPROVED = "sub-", "unknown-", "disproved-"
SLOW, MISSING = "slow-", "missing-"


class Provider:
    def send(self, request):
        return Observed.ACKNOWLEDGED


class Verifier:
    def read(self, request):
        name = request.input["subscriptionId"]
        if name.startswith(UNKNOWN):
            return Finding.UNAVAILABLE
        return Finding.ABSENT if name.startswith(DISPROVED) else Finding.PRESENT
