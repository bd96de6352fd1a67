"""Tool calls and their results on the page, in headless Chromium."""

from playwright.sync_api import expect

from offline_eval.cli.report import report
from tests.report.runs import MARKUP
from tests.runner.episode.agents import PLANT, Desk, Shop, calls, in_rounds, task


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


def test_a_repeated_call_and_a_crash_are_shown(visit, tmp_path):
    def renew():
        return "Renewed."

    def fine():
        raise KeyError(MARKUP)

    shop = Shop(tmp_path, [renew, fine], calls("renew"), calls("fine"))
    shop.sweep()
    shop.edit_journal("DELETE FROM episodes; DELETE FROM calls WHERE role = 'tool' AND idx = 0")
    shop.sweep()
    page = visit(shop.out / "report.html")
    expect(page.locator("body")).to_contain_text("1 tool call ran again")
    page.select_option("[name=status]", "unscored")
    page.click("#list button")
    page.click("dialog summary")
    step = page.locator("dialog .step")
    expect(step).to_contain_text("This call ran more than once")
    expect(step).to_contain_text("The target got no result for this call.")
    expect(step).to_contain_text("fine raised KeyError")
    assert not page.locator("dialog pre *").count()
