"""The version by which the database tells this release from older ones. See `db.version_fence`."""

SCHEMA_VERSION = 2
"""Increase it in a release beside which the previous one must not run."""


def build_application_name(custom_name: str = "") -> str:
    """Return a connection's `application_name`. `custom_name` is the one in DATABASE_URL."""
    return f"outcome-broker/{SCHEMA_VERSION} {custom_name}".rstrip()
