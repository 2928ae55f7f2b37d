"""`wait` resumes an exchange that outlasts its fast path, in each phase of that exchange."""

import pytest
from django.db import DataError

from broker.core.db import execute_sql, replicated_commit


@pytest.fixture(autouse=True)
def disable_fast_path(db, monkeypatch):
    monkeypatch.setattr(replicated_commit, "_FAST_PATH_SECONDS", 0)


def test_large_parameter_and_result_are_not_truncated():
    text = "x" * 8_000_000

    assert execute_sql("SELECT %s::text", [text]) == [(text,)]


def test_slow_statement_is_not_interrupted_without_synchronous_replication():
    assert execute_sql("SELECT 7 FROM pg_sleep(1.3)") == [(7,)]


def test_error_of_a_slow_statement_is_raised():
    with pytest.raises(DataError):
        execute_sql("SELECT 1 / length(pg_sleep(0.2)::text)")
