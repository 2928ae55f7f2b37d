"""docs/recipes/graphql.md, run against graphql-core with the page's schema."""

import json

import pytest
from graphql import GraphQLError, build_schema, graphql_sync

from tests.reconciliation.recipes.lossy_proxy import LossyProxy
from tests.reconciliation.recipes.manual import read_code_blocks
from tests.reconciliation.recipes.scenarios import (
    COMMITTED,
    DISPROVED,
    MARKUP,
    REFUSED,
    FaultScenarios,
    Recipe,
    list_error_details,
)
from tests.reconciliation.recipes.servers import create_http_client
from tests.support.effects import get_state
from tests.support.loopback import respond_with

PAGE = "recipes/graphql.md"
NO_FINALITY_DELAY = "final_after = 300", "final_after = 0"


def raise_error(*_arguments, **_keywords):
    raise GraphQLError("The database is unavailable.")


class TaskService:
    """The resolvers of one project. graphql-core parses, validates and executes each request."""

    def __init__(self):
        self.tasks = []
        self.project = {"id": "p1", "isArchived": False, "tasks": self._list_tasks}
        self.root = {"project": self._find_project, "createTask": self.create_task}
        self._schema = build_schema(read_code_blocks(PAGE, "graphql"))

    def handle_request(self, call):
        body = json.loads(call.body)
        result = graphql_sync(
            self._schema, body["query"], self.root, variable_values=body.get("variables")
        )
        return respond_with(200, result.formatted, **{"Content-Type": "application/json"})

    def create_task(self, _info=None, **fields):
        self.tasks.append({"id": f"task-{len(self.tasks)}"} | fields)
        return self.tasks[-1]

    def _find_project(self, _info, id):
        return self.project if id == self.project["id"] else None

    def _list_tasks(self, _info, first, after=None):
        start = int(after or 0)
        page_info = {"hasNextPage": start + first < len(self.tasks), "endCursor": start + first}
        return {"nodes": self.tasks[start : start + first], "pageInfo": page_info}


@pytest.fixture
def service():
    return TaskService()


@pytest.fixture
def proxy(service, loopback):
    with create_http_client(loopback(service.handle_request).server_port) as client:
        yield LossyProxy(client, loopback, is_write=lambda call: b"createTask" in call.body)


@pytest.fixture
def install(load_page, proxy):
    return load_page(PAGE, TASKS_URL=proxy.server.url, TASKS_TOKEN="w", TASKS_READ_TOKEN="r")


class TestCreateTask(FaultScenarios):
    @pytest.fixture
    def recipe(self, service):
        input = {"projectId": "p1", "title": "Renew the certificate"}
        return Recipe("create-task", input, lambda: len(service.tasks))

    @pytest.fixture
    def full_pages(self, service):
        for _ in range(200):
            service.create_task(title="Created by another client", externalId=None)

    def test_task_on_a_later_page_keeps_its_markup(self, full_pages, install, acme, service):
        install()
        service.project["id"] = MARKUP

        effect = acme.propose("create-task", {"projectId": MARKUP, "title": MARKUP})

        assert (get_state(effect), effect["output"]) == (COMMITTED, {"id": "task-200"})
        assert service.tasks[200:] == [
            {"id": "task-200", "projectId": MARKUP, "title": MARKUP, "externalId": effect["id"]}
        ]

    def test_failed_mutation_is_disproved(self, recipe, full_pages, install, acme, proxy, service):
        install(*NO_FINALITY_DELAY)
        service.root["createTask"] = raise_error

        assert get_state(acme.propose("create-task", recipe.input)) == DISPROVED
        assert (len(service.tasks), len(proxy.writes)) == (200, 1)

    def test_mutation_that_outlives_its_error_is_committed(
        self, recipe, install, acme, proxy, service
    ):
        install()
        service.root["createTask"] = raise_error
        effect = acme.propose("create-task", recipe.input)
        assert get_state(effect) == ("UNKNOWN", "absence-not-final")

        service.create_task(title=recipe.input["title"], externalId=effect["id"])

        assert get_state(acme.recover(effect)) == COMMITTED

    @pytest.mark.parametrize("field", ["id", "externalId"])
    def test_partial_result_does_not_disprove(self, recipe, install, acme, service, field):
        install(*NO_FINALITY_DELAY)
        service.root["createTask"] = lambda _info, **fields: service.create_task(
            **fields | {field: raise_error}
        )

        assert acme.propose("create-task", recipe.input)["outcome"] == "UNKNOWN"
        assert len(service.tasks) == 1

    def test_refusal_names_its_cause(self, recipe, install, acme, proxy, service):
        install()
        service.project["isArchived"] = True

        for project, message in (("p1", "is archived."), ("p2", "does not exist.")):
            effect = acme.propose("create-task", recipe.input | {"projectId": project})
            assert get_state(effect) == REFUSED
            assert list_error_details(effect) == [f"Project {project} {message}"]
        assert not proxy.writes
