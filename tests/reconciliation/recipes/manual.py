"""The code blocks of the manual's recipe pages."""

import re
from itertools import count

from tests.support.machine import ROOT


def read_code_blocks(page, language):
    """Return the `language` blocks of `page`, a path relative to docs/, joined in order."""
    text = (ROOT / "docs" / page).read_text()
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


class Installer:
    """Makes the TOML of `page` the actions file."""

    def __init__(self, page, settings, directory):
        self._text, self._settings = read_code_blocks(page, "toml"), settings
        self._paths = (directory / f"actions-{number}.toml" for number in count())

    def __call__(self, *replacements):
        """Install the page for a test. `replacements` alternate between an old and a new text."""
        # Disable live rechecks between a test's steps, and allow for a slow machine.
        text = re.sub(r"(?m)^verifier = .*", r"\g<0>\nrecheck = []", self._text)
        text = re.sub(r"(?m)^timeout = .*\n", "", text)
        tables = r"(?m)^\[(verifiers\.\S+|actions\.\S+\.(precondition|provider))\]$"
        text = re.sub(tables, r"\g<0>\ntimeout = 60", text)
        for old, new in zip(replacements[::2], replacements[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        self._write_file(text)

    def install_unmodified(self):
        self._write_file(self._text)

    def _write_file(self, text):
        (path := next(self._paths)).write_text(text)
        self._settings.BROKER_ACTIONS = str(path)
