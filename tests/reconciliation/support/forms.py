"""An admin action's form, submitted with its hidden fields as a browser would."""

import html
import re
from typing import NamedTuple

from tests.portal.fixtures import get_object_url
from tests.support.staff import StaffClient


class OpenForm(NamedTuple):
    member: StaffClient
    url: str
    html: str

    def submit(self, **fields):
        """Return the page that follows, which can be submitted in turn if it is the form again."""
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', self.html)
        data = {name: html.unescape(value) for name, value in hidden} | fields
        return self._replace(html=self.member.post(self.url, data, follow=True).text)


def open_form(member, action_name, effects, *, list_url=None):
    """Open the form for a selection of `effects` in `list_url`, or else for the only effect."""
    url = f"{list_url or get_object_url(effects[0])}do/{action_name}/"
    selected = {"selected": [effect.id for effect in effects]}
    return OpenForm(member, url, (member.post(url, selected) if list_url else member.get(url)).text)
