"""docs/recipes/gitea.md, run against Gitea."""

from itertools import count
from urllib.parse import quote

import pytest

from tests.reconciliation.recipes.gitea_server import PAGE_SIZE, PASSWORD, create_token, run_gitea
from tests.reconciliation.recipes.lossy_proxy import LossyProxy
from tests.reconciliation.recipes.scenarios import (
    COMMITTED,
    DISPROVED,
    MARKUP,
    MARKUP_LINE,
    REFUSED,
    UNREADABLE,
    FaultScenarios,
    Recipe,
    list_error_details,
)
from tests.support.effects import get_state

USER = "outcome-broker"
NO_FINALITY_DELAY = "final_after = 60", "final_after = 0"
PAGED_VERIFIER = 'verifier = "comment-found@1"', 'verifier = "comment-listed@1"'
_repository_numbers = count()


class Repository:
    """A new repository, as its administrator sees it."""

    def __init__(self, gitea):
        self._gitea, name = gitea, f"project-{next(_repository_numbers)}"
        gitea.post("/user/repos", json={"name": name}).raise_for_status()
        self.fields = {"owner": "maintainer", "repo": name}

    def send(self, method, path="", **body):
        url = f"/repos/maintainer/{self.fields['repo']}{path}"
        return self._gitea.request(method, url, json=body or None).raise_for_status()

    def open_issue(self, body=""):
        return self.send("POST", "/issues", title="Another", body=body).json()["number"]

    def count_issues(self):
        return int(self.send("GET", "/issues?state=all").headers["x-total-count"])

    def list_comments(self):
        return self.send("GET", "/issues/1/comments").json()


@pytest.fixture(scope="module")
def gitea():
    with run_gitea() as client:
        yield client


@pytest.fixture(scope="module")
def tokens(gitea):
    user = {"username": USER, "password": PASSWORD, "email": "broker@example.com"}
    gitea.post("/admin/users", json=user | {"must_change_password": False}).raise_for_status()
    return {
        "GITEA_TOKEN": create_token(gitea, USER, "write:issue"),
        "GITEA_READ_TOKEN": create_token(gitea, USER, "read:issue", "read:repository"),
    }


@pytest.fixture
def repository(gitea):
    return Repository(gitea)


@pytest.fixture
def proxy(gitea, loopback):
    return LossyProxy(gitea, loopback)


@pytest.fixture
def install(load_page, proxy, tokens):
    return load_page("recipes/gitea.md", GITEA_URL=proxy.server.url, **tokens)


def is_later_page(call):
    return call.query.get("page", "1") != "1"


class TestOpenIssue(FaultScenarios):
    @pytest.fixture
    def recipe(self, repository):
        input = repository.fields | {"reference": "alert-1", "title": "Disk full", "text": "97%"}
        return Recipe("open-issue", input, repository.count_issues)

    def test_number_is_returned_and_markup_stays_text(self, recipe, install, acme, repository):
        install()
        repository.open_issue()

        effect = acme.propose("open-issue", recipe.input | {"title": MARKUP_LINE, "text": MARKUP})

        assert effect["output"] == {"number": 2}
        assert effect["claim"] == f"Issue 2 was opened in maintainer/{recipe.input['repo']}."
        issue = repository.send("GET", "/issues/2").json()
        assert issue["title"] == MARKUP_LINE
        assert issue["body"] == f"<!-- effect:{effect['id']} -->\n{MARKUP}"
        assert acme.propose("open-issue", recipe.input)["reason"] == "already-committed"

    def test_markup_stays_in_its_path_segment(self, recipe, install, acme, proxy):
        install()
        name = f"{recipe.input['repo']}?{MARKUP}"

        assert get_state(acme.propose("open-issue", recipe.input | {"repo": name})) == REFUSED
        assert [call.target for call in proxy.server.calls] == [
            f"/api/v1/repos/maintainer/{quote(name, safe='')}"
        ]

    def test_closed_issue_is_found_behind_copies(self, recipe, install, acme, proxy, repository):
        install(*NO_FINALITY_DELAY)
        proxy.drop_responses_from_dispatch()
        effect = acme.propose("open-issue", recipe.input)
        body = repository.send("PATCH", "/issues/1", state="closed").json()["body"]
        for _ in range(PAGE_SIZE + 1):
            repository.open_issue(body)

        proxy.reset_faults()

        assert acme.recover(effect)["output"] == {"number": 1}
        assert proxy.server.calls[-1].query["page"] == "2"

    def test_refused_issue_is_disproved(self, recipe, install, acme, proxy, repository):
        install(*NO_FINALITY_DELAY)
        for _ in range(PAGE_SIZE + 1):
            repository.open_issue()
        proxy.before_write = lambda: repository.send("PATCH", archived=True)

        assert get_state(acme.propose("open-issue", recipe.input)) == DISPROVED
        assert repository.count_issues() == PAGE_SIZE + 1

        effect = acme.propose("open-issue", recipe.input | {"reference": "alert-2"})
        assert list_error_details(effect) == [f"maintainer/{recipe.input['repo']} is archived."]
        assert len(proxy.writes) == 1

    def test_lost_access_does_not_disprove(self, recipe, install, acme, proxy, repository):
        install(*NO_FINALITY_DELAY)
        proxy.drops_response = lambda call: bool(proxy.writes) and not proxy.is_write(call)
        effect = acme.propose("open-issue", recipe.input)
        proxy.reset_faults()

        repository.send("PATCH", private=True)
        assert get_state(acme.recover(effect)) == UNREADABLE
        repository.send("PATCH", private=False, has_issues=False)
        assert get_state(acme.recover(effect)) == UNREADABLE

        other = acme.propose("open-issue", recipe.input | {"reference": "alert-2"})
        assert list_error_details(other)[0].endswith("has no issue tracker.")


class TestAddComment(FaultScenarios):
    @pytest.fixture
    def recipe(self, repository):
        input = repository.fields | {"number": repository.open_issue(), "text": MARKUP}
        return Recipe("add-comment", input, lambda: len(repository.list_comments()))

    @pytest.fixture
    def full_pages(self, recipe, repository):
        for _ in range(2 * PAGE_SIZE):
            repository.send("POST", "/issues/1/comments", body="Any news?")

    def test_comment_is_found_past_the_first_page(
        self, recipe, full_pages, install, acme, proxy, repository
    ):
        install(*NO_FINALITY_DELAY, *PAGED_VERIFIER)
        proxy.drops_response = is_later_page

        effect = acme.propose("add-comment", recipe.input)
        assert get_state(effect) == UNREADABLE
        proxy.reset_faults()
        effect = acme.recover(effect)

        *earlier_comments, comment = repository.list_comments()
        assert (get_state(effect), effect["output"]) == (COMMITTED, {"id": comment["id"]})
        assert comment["body"] == f"<!-- effect:{effect['id']} -->\n{MARKUP}"
        assert (len(earlier_comments), proxy.server.calls[-1].query["page"]) == (2 * PAGE_SIZE, "3")

    def test_comments_of_an_issue_take_one_request(self, recipe, full_pages, install, acme, proxy):
        install()

        assert get_state(acme.propose("add-comment", recipe.input)) == COMMITTED
        assert [call.method for call in proxy.server.calls] == ["GET", "POST", "GET"]

    @pytest.mark.parametrize("verifier", [(), PAGED_VERIFIER], ids=["issue", "repository"])
    def test_refused_comment_is_disproved(
        self, recipe, full_pages, install, acme, proxy, repository, verifier
    ):
        install(*NO_FINALITY_DELAY, *verifier)
        proxy.before_write = lambda: repository.send("PATCH", archived=True)

        assert get_state(acme.propose("add-comment", recipe.input)) == DISPROVED
        assert (recipe.count_writes(), len(proxy.writes)) == (2 * PAGE_SIZE, 1)

    def test_closed_issue_is_refused_with_a_message(self, recipe, install, acme, proxy, repository):
        install()
        repository.send("PATCH", "/issues/1", state="closed")

        effect = acme.propose("add-comment", recipe.input)

        assert (get_state(effect), list_error_details(effect)) == (REFUSED, ["Issue 1 is closed."])
        assert not proxy.writes
