"""docs/recipes/mutual-tls.md, run through nginx. The lossy proxy is between nginx and moto."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import quote, unquote

import pytest

from tests.fault_injection.programs import prepare_nginx
from tests.reconciliation.recipes.lossy_proxy import LossyProxy
from tests.reconciliation.recipes.manual import read_code_blocks
from tests.reconciliation.recipes.scenarios import (
    COMMITTED,
    DISPROVED,
    MARKUP,
    MARKUP_LINE,
    REFUSED,
    FaultScenarios,
    Recipe,
    list_error_details,
)
from tests.reconciliation.recipes.servers import run_server
from tests.support.effects import get_state
from tests.support.loopback import LoopbackServer, respond_with
from tests.support.machine import find_free_port

PAGE = "recipes/mutual-tls.md"
OTHER_NOTE = {"id": "n1", "text": "Called the customer."}


def create_certificate(directory, name, *options):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    command = f"{request} -subj /CN={name} -out {name}.pem -keyout {name}.key".split()
    subprocess.run([*command, *options], cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def tls_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    for name in ("ca", "untrusted"):
        create_certificate(directory, name)
    options = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
    for name in ("server", "writer", "reader"):
        create_certificate(directory, name, *options.split())
    return directory


@contextmanager
def run_nginx(directory, tls_directory, upstream, without=""):
    """Yield the URL of an nginx with the page's configuration, less the text `without`."""
    port, address = find_free_port(), f"127.0.0.1:{upstream.server_port}"
    configuration = read_code_blocks(PAGE, "nginx")
    for old, new in {
        "cases-1.internal:8000": address,
        "cases-2.internal:8000": address,
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/tls": str(tls_directory),
        without: "",
    }.items():
        assert old in configuration
        configuration = configuration.replace(old, new)
    # nginx makes the ETag of a compressed response weak.
    command = prepare_nginx(directory, f"gzip on; gzip_types *; gzip_min_length 1;{configuration}")
    with run_server("nginx", directory, command, port):
        yield f"https://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def upstream():
    server = LoopbackServer(script=None)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def nginx_url(tmp_path_factory, tls_directory, upstream):
    with run_nginx(tmp_path_factory.mktemp("nginx"), tls_directory, upstream) as url:
        yield url


@pytest.fixture
def proxy(moto, upstream):
    """A new proxy on the port that the module's nginx forwards to."""

    def replace_script(script):
        upstream.script, upstream.calls = script, []
        return upstream

    return LossyProxy(moto.http, replace_script)


@pytest.fixture
def install(load_page, proxy, nginx_url, tls_directory):
    return load_page(PAGE, CASES_URL=nginx_url, CASES_TLS_DIRECTORY=tls_directory)


class CaseStore:
    """The documents in moto, reached directly."""

    def __init__(self, moto):
        self._http = moto.http
        self._http.put("/cases").raise_for_status()
        statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        self._http.put("/cases?policy", content=policy).raise_for_status()

    def write_case(self, case_id, *notes, **fields):
        document = {"id": case_id, "notes": notes} | fields
        self._http.put(f"/cases/{quote(case_id)}", json=document).raise_for_status()

    def list_notes(self, case_id):
        return self._http.get(f"/cases/{quote(case_id)}").raise_for_status().json()["notes"]


@pytest.fixture(scope="module")
def store(moto):
    return CaseStore(moto)


class TestAddNote(FaultScenarios):
    @pytest.fixture
    def recipe(self, moto, store):
        store.write_case("c-1")
        earlier_count = moto.count_puts()
        input = {"caseId": "c-1", "text": "Refund approved.", "reason": "ticket 7"}
        return Recipe("add-note", input, lambda: moto.count_puts() - earlier_count)

    def test_markup_stays_text_and_other_notes_are_kept(self, install, acme, proxy, store):
        install()
        store.write_case(MARKUP_LINE, OTHER_NOTE)

        effect = acme.propose("add-note", {"caseId": MARKUP_LINE, "text": MARKUP, "reason": MARKUP})

        assert get_state(effect) == COMMITTED
        assert store.list_notes(MARKUP_LINE) == [OTHER_NOTE, {"id": effect["id"], "text": MARKUP}]
        [write] = proxy.writes
        assert unquote(write.headers["x-change-reason"]) == MARKUP
        assert "x-injected" not in write.headers

    def test_concurrent_edit_is_kept_and_disproves(self, recipe, install, acme, proxy, store):
        install()
        proxy.before_write = lambda: store.write_case("c-1", OTHER_NOTE)

        effect = acme.propose("add-note", recipe.input)
        assert get_state(effect) == DISPROVED
        assert (store.list_notes("c-1"), len(proxy.writes)) == ([OTHER_NOTE], 1)

        proxy.reset_faults()
        acme.post(f"/effects/{effect['id']}/decisions", {"reason": "Retry."}).raise_for_status()
        retry = acme.propose("add-note", recipe.input)
        assert get_state(retry) == COMMITTED
        assert [note["id"] for note in store.list_notes("c-1")] == [OTHER_NOTE["id"], retry["id"]]

    def test_later_edit_does_not_disprove(self, recipe, install, acme, proxy, store):
        install()
        proxy.drop_responses_from_dispatch()
        effect = acme.propose("add-note", recipe.input)
        store.write_case("c-1", *store.list_notes("c-1"), OTHER_NOTE)

        proxy.reset_faults()

        assert get_state(acme.recover(effect)) == COMMITTED

    def test_unknown_field_is_not_removed(self, recipe, install, acme, proxy, store):
        install()
        store.write_case("c-1", owner="finance")

        assert list_error_details(acme.propose("add-note", recipe.input)) == [
            "Case c-1 has fields that this update would remove."
        ]
        assert not proxy.writes

    def test_weak_etag_is_refused(self, recipe, install, acme, proxy):
        install()
        proxy.server.script = lambda call: respond_with(
            200, proxy.forward(call).content, ETag='W/"1"'
        )

        [detail] = list_error_details(acme.propose("add-note", recipe.input))

        assert "weak ETag" in detail
        assert not proxy.writes

    @pytest.mark.parametrize("name", ["untrusted", "reader"])
    def test_write_with_another_certificate_is_disproved(self, recipe, install, acme, proxy, name):
        install("/writer.", f"/{name}.")

        assert get_state(acme.propose("add-note", recipe.input)) == DISPROVED
        assert not proxy.writes

    def test_read_with_an_untrusted_certificate_is_refused(self, recipe, install, acme, proxy):
        install("/reader.", "/untrusted.")

        assert get_state(acme.propose("add-note", recipe.input)) == REFUSED
        assert not proxy.server.calls

    def test_untrusted_server_is_not_dispatched_to(self, recipe, install, acme, proxy):
        writer = '.pem"\nclient_certificate = "${CASES_TLS_DIRECTORY}/writer'
        install(f"ca{writer}", f"untrusted{writer}")

        effect = acme.propose("add-note", recipe.input)

        assert get_state(effect) == ("NOT_DISPATCHED", "provider-unreachable")
        assert not proxy.writes

    def test_nginx_resends_by_default(
        self, recipe, install, acme, proxy, tls_directory, tmp_path, monkeypatch
    ):
        with run_nginx(tmp_path, tls_directory, proxy.server, "proxy_next_upstream off;") as url:
            monkeypatch.setenv("CASES_URL", url)
            install()
            proxy.drops_response = proxy.is_write

            acme.propose("add-note", recipe.input)

        assert recipe.count_writes() == 2
