"""Playwright fixtures. Each test process has one system Chromium and one portal server."""

import os
import shutil
import threading

import pytest
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer
from django.test.testcases import QuietWSGIRequestHandler

from broker.site.server.routing import Router

LAPTOP_VIEWPORT = {"width": 1366, "height": 800}
PHONE_VIEWPORT = {"width": 390, "height": 800}
# It has the engine of the full browser, and takes half the CPU time.
CHROMIUM = "chromium-headless-shell"
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Few pages live long enough to repay the optimizing compilers.
    "--js-flags=--max-opt=1",
    # RenderDocument makes a new frame and compositor for each navigation. This flag replaces
    # Playwright's, so it repeats the features of the engine that Playwright disables.
    "--disable-features=RenderDocument,PaintHolding,ThirdPartyStoragePartitioning,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,AvoidCorsURLLoaderRestartOnRedirect",
]
TIMEOUT_MS = 60_000
# A rule's impact is that of its violations, so the rules of a lower impact need not run.
FIND_SERIOUS_VIOLATIONS_JS = """async () => {
  const ignored = axe._audit.rules.filter(({ impact }) => ["minor", "moderate"].includes(impact));
  const rules = Object.fromEntries(ignored.map(({ id }) => [id, { enabled: false }]));
  const options = { rules, resultTypes: ["violations"], preload: false, selectors: false };
  const { violations } = await axe.run(options);
  return violations.map(({ id, nodes }) => [id, nodes.slice(0, 3).map(({ html }) => html)]);
}"""
# WCAG 2.5.5 exempts a link in running text. A chart's bars are as wide as its data allows.
FIND_SMALL_TARGETS_JS = """() => {
  const isLarge = (element) => {
    const { width, height } = element.getBoundingClientRect();
    return Math.min(width, height) >= 43.5;
  };
  const isInRunningText = (element) =>
    getComputedStyle(element).display === "inline" &&
    element.closest("p, blockquote, li, dd, td, div").innerText.trim() !== element.innerText.trim();
  return [...document.querySelectorAll("a[href], button, input, select, textarea, summary")]
    .filter((element) => element.checkVisibility() && !element.closest("svg, .skip, .unseen"))
    .filter((element) => !isLarge(element) && !isInRunningText(element))
    .filter((element) => !(element.matches("[type=checkbox], [type=radio]") &&
                           [...element.labels].some(isLarge)))
    .map((element) => element.outerHTML.slice(0, 200));
}"""


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    # Playwright keeps an event loop in this thread, which Django would treat as async code.
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(CHROMIUM), args=CHROMIUM_FLAGS
        )
        yield browser
        browser.close()
    del os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"]


@pytest.fixture(scope="session")
def portal_url(prepared_database):
    """A server in this process, which shares the test's settings and needs no startup time."""
    server = ThreadedWSGIServer(("127.0.0.1", 0), QuietWSGIRequestHandler)
    server.set_app(Router(WSGIHandler()))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture
def new_page(db, chromium, portal_url):
    """`new_page(staff)` opens a page with that user's session; `new_page()` is anonymous.

    `url=` names another server; other options go to Playwright's `new_context`. The test fails
    if a page raises an error or violates the content security policy.
    """
    contexts, errors = [], []

    def record_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def open_page(staff=None, *, url=portal_url, **options):
        context = chromium.new_context(base_url=url, **{"viewport": LAPTOP_VIEWPORT, **options})
        contexts.append(context)
        context.set_default_timeout(TIMEOUT_MS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        if staff:
            session = staff.cookies[settings.SESSION_COOKIE_NAME]
            context.add_cookies([{"name": session.key, "value": session.value, "url": url}])
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", record_violation)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


def assert_accessible(page):
    """Assert that axe finds no serious violation, and that `page` has no horizontal overflow.

    At phone width, also assert that each touch target is at least 44 px wide and high.
    """
    from axe_playwright_python.base import AXE_SCRIPT

    page.evaluate(AXE_SCRIPT)
    serious = page.evaluate(FIND_SERIOUS_VIOLATIONS_JS)
    assert not serious, (page.url, serious)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    if page.viewport_size["width"] <= PHONE_VIEWPORT["width"]:
        assert page.evaluate(FIND_SMALL_TARGETS_JS) == [], page.url
