"""The version fence tells two versions apart while they share PgBouncer's sessions."""

import psycopg
import pytest

from broker.core.schema_version import build_application_name


def test_each_client_of_a_shared_session_gets_its_own_result(broker):
    url = broker.installation.variables["DATABASE_URL"]
    with (
        psycopg.connect(url, autocommit=True, application_name="outcome-broker") as released,
        psycopg.connect(url, autocommit=True, application_name=build_application_name()) as current,
    ):
        for statement in ["SELECT FROM api_client", "DELETE FROM heartbeat WHERE false"] * 2:
            current.execute(statement)
            with pytest.raises(psycopg.OperationalError, match="A newer version"):
                released.execute(statement)
