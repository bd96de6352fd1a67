"""The built manual works from disk, search included, and asks nothing of the network."""

import sys

import pytest
from command_page import root_command
from playwright.sync_api import expect

from tests.cli.commands import run
from tests.docs.pages import ROOT
from tests.report.conftest import browser  # noqa: F401

pytestmark = pytest.mark.xdist_group("site")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = run("build", "--site-dir", folder, command=[sys.executable, "-m", "mkdocs"], cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return folder


def test_a_search_leads_to_a_page_with_no_request_to_the_network(site, browser):  # noqa: F811
    page = browser.new_context(offline=True).new_page()
    asked, errors = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    page.goto((site / "index.html").as_uri())
    expect(page.locator("h1")).to_contain_text("offline_eval")
    page.get_by_role("textbox", name="Search").press_sequentially("max_bleu")
    page.locator(".md-search-result__link[href*='configuration.html']").first.click()
    expect(page.locator("h1")).to_contain_text("Configuration")

    assert any("search_index.js" in url for url in asked)
    assert [url for url in asked if not url.startswith((site.as_uri(), "data:"))] == []
    assert errors == []


def test_the_page_of_commands_has_every_command_and_its_flags(site):
    page = (site / "commands.html").read_text(encoding="utf-8")
    assert [name for name in root_command().commands if f"offline-eval {name}" not in page] == []
    assert 'id="models-pull"' in page
    assert "<code>--max-rate SHARE</code>" in page
