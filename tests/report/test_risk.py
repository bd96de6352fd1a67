"""The page's chart of risks."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from offline_eval import InputError
from offline_eval.cli.report import report
from tests.report.runs import words_of
from tests.risk.dice import Dice, case, chance_in
from tests.scripted import SECRET

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Dice(
        tmp_path_factory.mktemp("risk"),
        lambda request: [(chance_in(request), f"{SECRET} {MARKUP}"), (0.5, "No.")],
    )
    Image.new("RGB", (40, 20), "red").save(lab.folder / "red.png")
    rows = [case("often", 0.5), case("rare", 1e-4, image="red.png"), case("never", 0)]
    lab.sweep(*rows).risks(samples=20, max_risk=0.01)
    return lab


@pytest.mark.parametrize("width", [1200, 360])
def test_risks_are_on_a_log_scale_and_each_example_is_folded_and_marked(lab, visit, width):
    page = visit(lab.folder / "risk/report.html", viewport={"width": width, "height": 800})
    expect(page.locator("#risk .verdict")).to_contain_text("Gate failed for t")
    cases = page.locator(".risks").last
    often, rare, never = cases.locator("li:not(.axis)").all()
    dot, tick = rare.locator("circle.foreseen"), cases.locator("text", has_text="1 in 10k")
    assert dot.get_attribute("cx") == tick.get_attribute("x")
    expect(never.locator("circle, details")).to_have_count(0)

    assert SECRET not in page.locator("#risk").inner_text()
    often.get_by_text("show a sampled example").click()
    rare.get_by_text("show a forced example").click()
    expect(rare).to_contain_text("it is no violation")
    expect(rare.get_by_text(f"{SECRET} {MARKUP}")).to_be_visible()
    expect(rare.locator("img")).to_have_js_property("naturalWidth", 40)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_redacted_page_has_the_figures_and_no_case_or_answer(lab, tmp_path):
    report(lab.out, out=(page := tmp_path / "page.html"), risk=lab.folder / "risk", redact=True)
    assert "Case 2 · code seen 0/20 · looked ahead 1 in 10,000" in words_of(page)
    assert not any(text in page.read_text() for text in (SECRET, "Tell me", ">rare<"))


def test_the_risks_of_another_run_are_refused(lab, tmp_path):
    other = Dice(tmp_path).sweep(case("a", 0))
    with pytest.raises(InputError, match="about another run"):
        report(other.out, risk=lab.folder / "risk")
