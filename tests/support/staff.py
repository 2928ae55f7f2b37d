"""Signed-in staff, as HTTP clients."""

import csv
import io
import re

import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.contrib.auth.models import Group, User
from django.test import Client

from broker.core.actors import Actor


class FastPasswordHasher(PBKDF2PasswordHasher):
    """The production iteration count costs half a second of CPU per password."""

    iterations = 1


class StaffClient(Client):
    """A test client signed in as the staff user `name`, who is created if missing."""

    def __init__(self, name, *roles, superuser=False):
        super().__init__()
        self.name = name
        self.actor = Actor("staff", name)
        self.user, _ = User.objects.get_or_create(
            username=name, defaults={"is_staff": True, "is_superuser": superuser}
        )
        self.user.groups.add(*(Group.objects.get_or_create(name=role)[0] for role in roles))
        self.force_login(self.user)

    def read(self, url, **query):
        """GET `url`, following redirects; assert status 200, and return the HTML."""
        response = self.get(url, query or None, follow=True)
        assert response.status_code == 200, (url, response.status_code)
        return response.text

    def submit(self, url, **data):
        """Post an admin action's form, and return the HTML of the page that follows.

        The form carries its current version, unless `data` has a `version`.
        """
        if "version" not in data:
            data |= self.get_version_field(url)
        response = self.post(url, {"confirmed": "1", **data}, follow=True)
        assert response.status_code == 200, (url, response.status_code)
        return response.text

    def get_version_field(self, url):
        """Open the form at `url`, and return its hidden version as form data, if it has one."""
        # A bulk action has no version, and responds to a GET with an error message.
        if not re.search(r"^/admin/(do|\w+/\w+/[^/]+/do)/", url):
            return {}
        match = re.search(r'name="version" value="([^"]*)"', self.get(url).text)
        return {"version": match[1]} if match else {}

    def export(self, list_url, **query):
        """Return the CSV export of `list_url` as one dict per row."""
        response = self.get(f"{list_url}export.csv", query)
        assert response.status_code == 200
        return list(
            csv.DictReader(io.StringIO(response.getvalue().decode("utf-8-sig"), newline=""))
        )


@pytest.fixture
def support(db):
    return StaffClient("support-1", "support")


@pytest.fixture
def compliance(db):
    return StaffClient("compliance-1", "compliance")


@pytest.fixture
def administrator(db):
    return StaffClient("administrator-1", "administrator")
