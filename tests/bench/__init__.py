import sys

from tests.support.machine import ROOT

# The client is not installed in the development environment. pytest has it on `pythonpath`.
sys.path.append(str(ROOT / "broker/client"))
