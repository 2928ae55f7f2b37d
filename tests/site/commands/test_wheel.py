"""The built wheel, run outside the checkout. Its dependencies are this environment's."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from broker import __version__
from tests.support.machine import ROOT
from tests.support.partner import create_http_client
from tests.support.processes import Server
from tests.support.waiting import wait_until

UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which must therefore be complete too."""
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [UV, "build", "--quiet", "--python", sys.executable, "-o", directory, ROOT], check=True
    )
    [built] = directory.glob("*.whl")
    return built


def test_wheel_contains_and_runs_the_product(wheel, db, tmp_path, monkeypatch):
    packages = {name: name for name in ("broker", "outcomes", "reconciliation")}
    expected = {
        str(Path(destination, file.relative_to(ROOT / directory)))
        for directory, destination in (packages | {"templates": "broker/templates"}).items()
        for file in (ROOT / directory).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
        if not file.is_relative_to(ROOT / "broker/client")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {".sql", ".html", ".css", ".js", ".toml"} <= {Path(name).suffix for name in expected}

    assert wheel.name.startswith(f"outcome_broker-{__version__}-")
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text()

    site = tmp_path / "site"
    install = [UV, "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", site, wheel], check=True)
    # No process may import from the command's working directory.
    (tmp_path / "prometheus_client.py").write_text(
        "raise SystemExit('Imported from the working directory.')"
    )
    monkeypatch.chdir(tmp_path)
    server = Server(tmp_path / "log", program=[site / "bin/outcome-broker"], PYTHONPATH=site)
    try:
        wait_until(server.is_ready, timeout=120)
        http = create_http_client(server.url)
        assert http.get("/openapi.json").json()["info"]["version"] == __version__
        for page in ("/admin/login/", "/docs"):
            html = http.get(page).raise_for_status().text
            assets = re.findall(r'"(/static/[^"]+)"', html)
            assert any(asset.endswith(".css") for asset in assets)
            assert all(http.get(asset).status_code == 200 for asset in assets)
    finally:
        server.kill()
