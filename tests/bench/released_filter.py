"""The minimisation filter of the released commit, loaded from the repository's history."""

import importlib
import subprocess
import sys
from pathlib import Path

RELEASED_COMMIT = "67919e3"

_PACKAGE = "released_minimisation"
# The filter imports three names from modules that have since renamed them.
_IMPORT_REPLACEMENTS = {
    "from outcomes.rules.minimisation import": f"from {_PACKAGE} import",
    "Problem, json_pointer": "Problem, format_json_pointer as json_pointer",
    "strict_json import Path": "strict_json import JsonPath as Path",
    "import FREE_FIELDS": "import FREE_FORM_FIELDS as FREE_FIELDS",
}


def load_released_filter(directory):
    """Write the released package into `directory`, and return its `find_sensitive_data`."""
    package_directory = directory / _PACKAGE
    package_directory.mkdir(exist_ok=True)
    for name in ("__init__.py", "keys.py", "patterns.py"):
        command = ["git", "show", f"{RELEASED_COMMIT}:outcomes/rules/minimisation/{name}"]
        source = subprocess.check_output(command, cwd=Path(__file__).parent, encoding="utf-8")
        for old, new in _IMPORT_REPLACEMENTS.items():
            source = source.replace(old, new)
        (package_directory / name).write_text(source, encoding="utf-8")
    sys.path.append(str(directory))
    try:
        return importlib.import_module(_PACKAGE).inspect
    finally:
        sys.path.remove(str(directory))
