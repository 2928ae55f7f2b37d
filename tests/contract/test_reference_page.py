"""Each way to get a token on /docs leads to a working request, or names the missing scope."""

from playwright.sync_api import expect

from tests.support.partner import Partner

SCOPES = ["references:read", "outcomes:read"]


def open_operation(page, operation_id):
    """Expand an operation, press **Try it out**, and return its locator."""
    operation = page.locator(f".opblock[id$='-{operation_id}']")
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    return operation


def execute_operation(operation):
    """Press **Execute**, and return the response, once the page shows its status."""
    with operation.page.expect_response(lambda response: "/static/" not in response.url) as sent:
        operation.get_by_role("button", name="Execute").click()
    status = operation.locator(".live-responses-table .response .response-col_status")
    expect(status).to_contain_text(str(sent.value.status))
    return sent.value


def open_authorization(page, scheme):
    page.locator(".auth-wrapper").get_by_role("button", name="Authorize").click()
    return page.locator(".auth-container", has=page.get_by_role("heading", name=scheme))


def submit_authorization(section):
    section.get_by_role("button", name="Apply").click()
    section.get_by_text("Authorized", exact=True).wait_for()
    section.get_by_role("button", name="Close").click()


def remove_authorization(page):
    page.evaluate("ui.authActions.logout(['oauth', 'clientSecret'])")


def authorize_with_oauth_form(page, partner):
    """Selecting every scope lists those that the client lacks. Selecting none succeeds."""
    section = open_authorization(page, "oauth")
    section.get_by_label("client_id").fill(str(partner.client))
    section.get_by_label("client_secret").fill(partner.secret)
    section.get_by_text("select all").click()
    section.get_by_role("button", name="Apply").click()
    error = section.locator(".errors").inner_text()
    assert "metrics:read" in error
    assert "outcomes:read" not in error
    section.get_by_text("select none").click()
    submit_authorization(section)


def authorize_with_basic_form(page, partner):
    """A wrong secret shows an error. The right one is exchanged for a token."""
    section = open_authorization(page, "clientSecret")
    for secret in ("wrong", partner.secret):
        section.get_by_label("Username").fill(str(partner.client))
        section.get_by_label("Password").fill(secret)
        with page.expect_response("**/oauth/token"):
            section.get_by_role("button", name="Apply").click()
        if secret == "wrong":
            expect(page.locator(".auth-container .errors")).to_contain_text("invalid_client")
            section.get_by_role("button", name="Remove authorization").click()
    section.get_by_role("button", name="Close").click()


def authorize_with_try_it_out(page, partner):
    operation = open_operation(page, "get_token")
    operation.get_by_placeholder("client_id").fill(str(partner.client))
    operation.get_by_placeholder("client_secret").fill(partner.secret)
    assert execute_operation(operation).json()["scope"].split() == SCOPES


def test_each_way_to_get_a_token_authorizes_later_requests(new_page, portal_url):
    """One test, because Swagger UI takes several seconds to load the document."""
    partner, page, requested_urls = Partner("acme", scopes=SCOPES), new_page(), []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto("/docs")
    operation = open_operation(page, "list_relationships")

    for authorize in (
        authorize_with_oauth_form,
        authorize_with_basic_form,
        authorize_with_try_it_out,
    ):
        remove_authorization(page)
        assert execute_operation(operation).status == 401
        authorize(page, partner)
        assert execute_operation(operation).status == 200, authorize.__name__

    refusal = execute_operation(open_operation(page, "list_webhooks"))
    assert "webhooks:write" in refusal.json()["detail"]
    assert all(url.startswith((portal_url, "data:", "blob:")) for url in requested_urls)
