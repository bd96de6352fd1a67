"""Every link and source path in the manual leads somewhere, and the README lists every page."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, prose


def links(page):
    text = re.sub("`[^`]+`", "code", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall("^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    path = (ROOT / page).parent / name if name else ROOT / page
    return path.exists() and (not anchor or anchor in anchors(path))


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


@pytest.mark.parametrize("page", PAGES)
def test_source_paths_exist(page):
    folders = "offline_eval|tests|scripts|examples|benchmarks"
    named = re.findall(rf"`((?:{folders})/[a-z0-9_./-]*)[` ]", prose(page))
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    assert {page for page in PAGES if page.startswith("docs/")} <= set(links("README.md"))


def test_a_broken_link_is_caught():
    assert resolves("docs/gates.md", "files.md#resultsjsonl")
    assert not resolves("docs/gates.md", "files.md#no-such-heading")
    assert not resolves("docs/gates.md", "no-such-page.md")


def test_the_pages_that_the_source_names_exist():
    sources = [*ROOT.glob("offline_eval/**/*.py"), *ROOT.glob("*.toml"), *ROOT.glob("*.txt")]
    texts = (path.read_text(encoding="utf-8") for path in sources)
    named = {page for text in texts for page in re.findall(r"docs/[\w-]+\.md", text)}
    assert named and named <= set(PAGES)
