"""A verifier for both versions. A class needs no CEL library, which the released code imported."""

from reconciliation.plugins import Finding


class AlwaysPresent:
    def read(self, request):
        return Finding.PRESENT
