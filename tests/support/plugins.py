"""Python plug-ins whose behaviour a test sets through the `script` fixture."""

import pytest

from reconciliation.plugins import Finding, Observed, Permission

PROVIDER, VERIFIER, PRECONDITION, POLICY = (
    f"{__name__}:{name}" for name in ("Provider", "Verifier", "Precondition", "Policy")
)


class PluginScript:
    """Each attribute is what that plug-in returns, raises, or calls with the request."""

    def __init__(self):
        self.send = Observed.ACKNOWLEDGED
        self.read = Finding.PRESENT
        self.holds = True
        self.decide = Permission.ALLOW
        self.calls = []

    def run_step(self, method, request):
        self.calls.append(method)
        step = getattr(self, method)
        if isinstance(step, BaseException):
            raise step
        return step(request) if callable(step) else step


_current_script = [PluginScript()]


@pytest.fixture
def script():
    _current_script[0] = PluginScript()
    return _current_script[0]


class Provider:
    def send(self, request):
        return _current_script[0].run_step("send", request)


class Verifier:
    def read(self, request):
        return _current_script[0].run_step("read", request)


class Precondition:
    def holds(self, request):
        return _current_script[0].run_step("holds", request)


class Policy:
    def decide(self, request):
        return _current_script[0].run_step("decide", request)


class Both(Provider, Verifier):
    pass


class NeedsOptions(Provider, Verifier):
    def __init__(self, *, region):
        self.region = region
