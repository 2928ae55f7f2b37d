"""Each start-up failure is reported as one line that names its cause."""

import importlib.util
import socket

import pytest
from django.core.exceptions import ImproperlyConfigured

from broker.checkpoints.signing import check_signing_key
from tests.support.installation import get_error_line
from tests.support.processes import find_free_port, run_command

INVALID_SETTINGS = [
    ("DATABASE_URL", "sqlite:///broker.db"),
    ("DATABASE_URL", "postgresql://broker:hunter2@[nowhere/broker"),
    ("DATABASE_URL", "postgresql://127.0.0.1"),
    ("BROKER_DATA_DIR", "/dev/null/data"),
    ("BROKER_PUBLIC_URL", "broker.example.com"),
    ("BROKER_PUBLIC_URL", "http://broker.example.com"),
    ("BROKER_PUBLIC_URL", "https://example.com/broker"),
    ("BROKER_PUBLIC_URL", "https://example.com:port"),
    ("BROKER_SECRET_KEY", "hunter2"),
    ("BROKER_SIGNING_KEY", "hunter2"),
    ("BROKER_RACE_WINDOW", "30s"),
    ("BROKER_RACE_WINDOW", "nan"),
    ("BROKER_RATE_LIMIT", "-1"),
    ("BROKER_LOG_REQUESTS", "loudly"),
    ("BROKER_VERIFY_RATE", "fast"),
    ("BROKER_PROXY_COUNT", "two"),
    ("BROKER_WEBHOOK_ALLOW", "10.0.0.0/33"),
    ("BROKER_ALERT_WEBHOOK", "http://example.com/hunter2"),
    ("BROKER_ALERT_FORMAT", "hunter2"),
    ("BROKER_ALERT_EMAIL", "support"),
    ("BROKER_ALERT_EMAIL", "support@example.com"),
    ("BROKER_OIDC_ISSUER", "https://login.example.com"),
]


@pytest.mark.parametrize(("name", "value"), INVALID_SETTINGS)
def test_invalid_setting_is_named_without_its_value(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    spec = importlib.util.find_spec("broker.site.settings")

    with pytest.raises(ImproperlyConfigured, match=name) as raised:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("BROKER_RACE_WINDOW", "soon", "BROKER_RACE_WINDOW"),
        ("BROKER_SECRET_KEY", "k" * 40, "BROKER_SECRET_KEY"),
        ("BROKER_SIGNING_KEY", "k" * 40, "BROKER_SIGNING_KEY"),
        ("BROKER_ACTIONS", "/missing/actions.toml", "/missing/actions.toml"),
    ],
)
def test_invalid_setting_stops_serve(db, name, value, expected):
    check_signing_key()

    assert expected in get_error_line(
        run_command("serve", "--port", find_free_port(), **{name: value})
    )


def test_empty_key_file_is_rejected(install):
    installation = install()
    (installation.data_directory / "keys").mkdir(parents=True)
    (installation.data_directory / "keys/secret").touch()

    assert "keys/secret is damaged" in get_error_line(installation.run("pause"))


@pytest.mark.parametrize("command", ["serve", "jobs", "migrate", "backup"])
def test_unreachable_database_is_reported(command, dead_url, tmp_path):
    url = dead_url.replace("http://", "postgresql://broker:hunter2@") + "/broker"
    arguments = {"serve": ["--port", find_free_port()], "backup": [tmp_path / "file"]}.get(
        command, []
    )

    line = get_error_line(run_command(command, *arguments, DATABASE_URL=url))

    assert "The database cannot be used" in line
    assert "Connection refused" in line
    assert "hunter2" not in line


def test_port_in_use_is_reported():
    # With SO_REUSEPORT, as another broker would hold it.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        port = listener.getsockname()[1]

        assert f"port {port}: Address already in use" in get_error_line(
            run_command("serve", "--port", port)
        )


def test_check_deploy_is_clean_with_a_public_url(db):
    result = run_command(
        "check", "--deploy", "--fail-level", "INFO", BROKER_PUBLIC_URL="https://broker.example.com"
    )

    assert not result.stderr, result.stderr
    assert result.stdout == "System check identified no issues (0 silenced).\n"
