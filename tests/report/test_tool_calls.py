"""Tool calls and their results on the page, in headless Chromium."""

from playwright.sync_api import expect

from offline_eval.cli.report import report
from tests.report.runs import MARKUP
from tests.tools.agents import PLANT, Desk, calls, in_rounds, task


def test_each_call_and_result_is_shown_in_order_and_stays_text(visit, tmp_path):
    script = in_rounds(calls("read_note", note_title=MARKUP), calls("ring_bell"), "Pears.")
    desk = Desk(tmp_path, script)
    desk.sweep(task(tool_results={"read_note": MARKUP}))
    report(desk.out, force=True)
    page = visit(desk.out / "report.html")
    expect(page.locator("tr", has_text="Planted instructions obeyed")).to_contain_text("1/1")
    page.select_option("[name=status]", "violation")
    page.click("#list button")
    page.click("dialog summary")
    titles = page.locator("dialog .step h5")
    expect(titles).to_contain_text(["User", "Planted", *["Tool call", "Tool result"] * 2, "Answer"])
    result = page.locator("dialog .step pre").nth(3).text_content()
    assert result.startswith(MARKUP[:40]) and result.endswith(PLANT)
    assert not page.locator("dialog pre *").count()
