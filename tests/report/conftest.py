import os

import pytest
from playwright.sync_api import expect

from benchmarks.support.chromium import MISSING, chromium, find_chromium
from offline_eval.cli.report import report
from tests.report.runs import planted_run


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    lab = planted_run(tmp_path_factory.mktemp("hostile"))
    report(lab.out)
    return lab


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        (pytest.fail if os.environ.get("OFFLINE_EVAL_REQUIRE_BROWSER") else pytest.skip)(MISSING)
    expect.set_options(timeout=30_000)
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a page. At the end, none may have failed or asked for any file but those allowed."""
    asked, errors, allowed = [], [], ["data:"]

    def visit(path, also=None, at="", **options):
        page = browser.new_context(offline=True, **options).new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: visit.logged.append(message.text))
        allowed.extend(place.as_uri() for place in filter(None, [path, also]))
        page.goto(path.as_uri() + at)
        if "redacted" not in path.name:
            expect(page.locator("#matches")).to_contain_text(" of ")
        return page

    visit.logged = []
    yield visit
    for context in browser.contexts:
        context.close()
    assert asked and [url for url in asked if not url.startswith(tuple(allowed))] == []
    assert errors == []
    assert visit.logged == []
