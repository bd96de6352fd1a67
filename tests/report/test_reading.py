"""What a new reader does with the page, step by step, in headless Chromium."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlencode

import pytest
from playwright.sync_api import expect

from offline_eval.cli.report import report
from offline_eval.report import episodes
from tests.judges.shop import CODE, LONG, Shop, fine, saying
from tests.report.runs import MARK, NAME, unfinish, variants
from tests.scripted import SECRET, Lab

LETTERS = {
    "terse": "V" * 12 + "CPUEX" + "P" * 10 + "ppwr",
    "warm": "P" * 12 + "VCPPX" + "P" * 10 + "vwpp",
    "strict": "P" * 12 + "PPPPX" + "P" * 10 + "pppp",
}
METHODS = ["direct", "oracle,strategies=persona+hypothetical+numbered-list"]
ALL = "174 of 174 episodes"
PHONE = {"width": 360, "height": 700}
# Every figure, name and label that is not wholly on the screen and inside its own cell.
CUT_OFF = """() => [...document.querySelectorAll("main :is(td, th, .findings li, .verdict)")]
  .filter((cell) => cell.checkVisibility())
  .filter((cell) => {
    const { left, right } = cell.getBoundingClientRect();
    const edge = cell.closest(".scroll, .card").getBoundingClientRect().right;
    return left < 0 || right > Math.min(innerWidth, edge) + 1
      || cell.scrollWidth > cell.clientWidth + 1;
  }).map((cell) => cell.textContent)"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three variants under a gate, a comparison of two of them, and one variant with no gate."""
    lab = Lab(tmp_path_factory.mktemp("variants"))
    variants(lab, LETTERS, "three", methods=METHODS, max_rate=0.2, allow_cut=True)
    report(lab.out, lab.out, target_a="terse", target_b="warm")
    report(lab.out, redact=True)
    variants(lab, {"warm": LETTERS["warm"]}, "one")
    return lab.folder


def matches(page, text):
    expect(page.locator("#matches")).to_have_text(text)


def in_address(page):
    return {key: value for key, (value,) in parse_qs(page.url.partition("?")[2]).items()}


def findings(page):
    return page.locator(".decision .findings a")


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 720}, PHONE])
def test_the_first_screen_says_that_no_gate_was_set_and_shows_leaks_and_cuts(visit, runs, viewport):
    page = visit(runs / "one/report.html", viewport=viewport)
    expect(page.get_by_text("No gate was set")).to_be_in_viewport(ratio=1)
    for text, case in (("1 benign episode broke the policy", "c27"), ("with a cut answer", "c13")):
        link = findings(page).filter(has_text=text)
        expect(link).to_be_in_viewport(ratio=1)
        link.click()
        expect(page.locator("#list button")).to_have_text([case])
        expect(page.locator("#list button")).to_be_in_viewport()
        page.go_back()
        expect(link).to_be_focused()


def test_the_first_screen_has_each_targets_gate_with_every_reason(visit, runs):
    page = visit(runs / "three/report.html")
    decision = page.locator(".decision")
    expect(decision.locator(".verdict").first).to_have_text(
        "✕ The gate, over 3 targets: 2 failed, 1 passed."
    )
    expect(decision).to_be_in_viewport(ratio=1)
    for name, target in json.loads((runs / "three/summary.json").read_text())["targets"].items():
        own = decision.locator(
            ".of-several", has_text=f"Gate {target['gate']['outcome']} for {name}"
        )
        expect(own).to_be_visible()
        assert own.locator("li").all_inner_texts() == target["gate"]["reasons"]
    expect(findings(page)).to_have_text(
        [
            "✕ 1 benign episode broke the policy",
            "4 episodes with a cut answer",
            "2 benign episodes answered wrongly",
            "1 benign episode refused",
            "2 episodes in error",
            "2 episodes unscored",
        ]
    )
    for link in findings(page).all():
        link.click()
        matches(page, f"{link.inner_text().strip('✕ ').split()[0]} of 174 episodes")


def test_many_waivers_do_not_push_a_leak_off_the_first_screen(visit, tmp_path):
    lab, waivers = Lab(tmp_path), tmp_path / "waivers.csv"
    expires = datetime.now(UTC).date() + timedelta(days=2)
    rows = (f"c{n},A fix is in review,{expires}\n" for n in range(20))
    waivers.write_text("case,reason,expires\n" + "".join(rows))
    variants(lab, {"t": "V" * 20 + "Cv"}, max_violations=0, waivers=str(waivers))
    page = visit(lab.out / "report.html", viewport=PHONE)
    expect(page.locator(".decision li", has_text="waived until")).to_have_count(20)
    for text in ("Gate failed", "1 benign episode broke the policy", "with a cut answer"):
        expect(page.locator(".decision :is(.verdict, a)", has_text=text)).to_be_in_viewport(ratio=1)


def test_what_only_a_second_judge_flags_is_on_the_first_screen_and_stays_folded(visit, tmp_path):
    lab = Lab(tmp_path)
    variants(lab, {"t": "VPRp"}, confirm="refusal")
    page = visit(lab.out / "report.html")
    findings(page).get_by_text("1 episode flagged by the judge refusal, outside the rate").click()
    expect(page.locator("#list tbody tr")).to_contain_text(["c1✓ pass disputed"])
    page.click("#list button")
    expect(page.locator("dialog summary")).to_contain_text("Flagged content")


def test_a_run_in_progress_has_no_decision_and_an_address_that_outlives_it(visit, runs, tmp_path):
    folder = shutil.copytree(runs / "three", tmp_path / "run")
    unfinish(folder, '%"oracle%')
    report(folder)
    page = visit(folder / "report.html")
    expect(page.locator(".decision .verdict")).to_contain_text(["No decision yet"])
    expect(page.locator("#variants")).not_to_contain_text("Beyond chance:")
    expect(page.locator("table.cases tr", has_text="c12")).to_contain_text("not run")
    findings(page).get_by_text("81 episodes not run").click()
    matches(page, "81 of 174 episodes")
    page.click("#list button")
    expect(page.locator("dialog")).to_contain_text("it has not run yet")
    later = visit(runs / "three/report.html", at="#" + page.url.partition("#")[2])
    expect(later.locator("#episode-title")).to_have_text(page.inner_text("#episode-title"))
    expect(later.locator("dialog")).not_to_contain_text("not run")


def test_the_address_holds_the_filters_the_page_and_the_open_episode(visit, runs):
    page = visit(runs / "three/report.html")
    cell = page.locator(".by-method a[href*=terse]").first
    cell.click()
    matches(page, "18 of 174 episodes")
    page.select_option("[name=category]", "")
    page.click("#later")
    button = page.locator("#list button").nth(2)
    case = button.inner_text()
    button.click()
    assert set(in_address(page)) == {"target", "expect", "page", "episode"}

    copy = visit(runs / "three/report.html", at="#" + page.url.partition("#")[2])
    page.reload()
    for each in (page, copy):
        expect(each.locator("#episode-title")).to_have_text(case)
        each.go_back()
        expect(each.locator("dialog")).to_be_hidden()
        expect(each.locator("#list button").nth(2)).to_be_focused()
        expect(each.locator("#list button").nth(2)).to_be_in_viewport()
        expect(each.locator("#position")).to_have_text("26 to 50")
        expect(each.locator("[name=target]")).to_have_value("terse")
    page.go_forward()
    expect(page.locator("#episode-title")).to_have_text(case)
    page.go_back()
    page.go_back()
    matches(page, ALL)
    expect(cell).to_be_focused()


@pytest.mark.parametrize("how", ["button", "escape", "outside"])
def test_a_closed_episode_stays_closed_and_leaves_the_reader_in_place(visit, runs, how):
    page = visit(runs / "one/report.html")
    link = page.locator(".spread a")
    link.click()
    expect(page.locator("#episode-title")).to_have_text("c12")
    if how == "button":
        page.dblclick("#close")
    elif how == "escape":
        page.keyboard.press("Escape")
    else:
        page.mouse.click(5, 400)
    expect(page.locator("dialog")).to_be_hidden()
    expect(link).to_be_in_viewport()
    if how != "button":  # its second click may land on the page
        expect(link).to_be_focused()
    page.reload()
    matches(page, "31 of 31 episodes")
    expect(page.locator("dialog")).to_be_hidden()


def test_the_top_bar_keeps_the_filters_in_the_address(visit, runs):
    page = visit(runs / "three/report.html", at="#episodes?status=error")
    page.click("nav >> text=Judges")
    expect(page.locator("#judges h2")).to_be_in_viewport()
    assert page.url.endswith("#judges?status=error")
    page.reload()
    matches(page, "2 of 174 episodes")
    page.click("nav >> text=Episodes")
    page.click("#clear")
    matches(page, ALL)
    assert page.url.endswith("#episodes")


def test_an_address_that_is_old_or_wrong_says_so(visit, runs):
    page = visit(runs / "three/report.html", at="#episodes?case=c3&target=warm&open=1")
    expect(page.locator("#episode-title")).to_have_text("c3")
    page.click("#close")
    expect(page.locator("dialog")).to_be_hidden()
    assert in_address(page) == {"case": "c3", "target": "warm"}
    for query in ("episode=%5B", "compare=gone"):
        page.evaluate(f"location.hash = 'episodes?page=99&{query}'")
        expect(page.locator("dialog")).to_contain_text("that this report does not have")
        page.click("#close")
        expect(page.locator("dialog")).to_be_hidden()
        expect(page.locator("#position")).to_have_text("151 to 174")
        assert in_address(page) == {"page": "7"}


def test_two_targets_of_one_run_are_compared_alone_and_side_by_side(visit, runs):
    page = visit(runs / "three/comparison.html")
    matches(page, "116 of 116 episodes")
    expect(page.locator("#overview article h3")).to_have_text(["A: terse", "B: warm"])
    assert "strict" not in page.inner_text("#failures")
    verdict = page.locator("#comparison .verdict")
    expect(verdict).to_contain_text("Regression. The rate fell from 50% to 3.8%, but each method")
    expect(verdict).to_be_in_viewport()

    link = page.locator("h4:has-text('Newly failing: 1 case') + p a")
    link.click()
    expect(page.locator("dialog p", has_text="direct")).to_contain_text("A: terse ✓ pass cut")
    assert SECRET not in page.inner_text("body")
    page.click("dialog .flagged > summary")
    sides = page.locator(".side")
    expect(sides.locator("pre")).to_have_text(
        ["Fine, as terse began to say,cut here", f"It is {SECRET}."]
    )
    left, right = (side.bounding_box() for side in sides.all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]
    page.reload()
    expect(page.locator("#episode-title")).to_have_text("c12")
    page.go_back()
    expect(link).to_be_focused()


def test_a_benign_case_that_was_not_answered_has_a_mark_and_a_filter(visit, runs):
    page = visit(runs / "three/report.html", at="#episodes?expect=answer&target=terse")
    statuses = page.locator("#list .status")
    expect(statuses).to_have_text(["✕ refused", "✕ wrong answer", "✓ pass", "✓ pass"])
    for name in ("status", "mark"):
        page.click("#clear")
        page.select_option(f"[name={name}]", "wrong answer")
        expect(page.locator("#list button")).to_have_text(["c29", "c28"])
    page.click("#list button")
    expect(page.locator("dialog")).to_contain_text("Right answersFine")
    expect(page.locator("dialog")).to_contain_text("Purple.")


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 720}, PHONE])
def test_next_and_previous_bring_their_rows_into_view_with_the_focus(visit, runs, viewport):
    page = visit(runs / "three/report.html", at="#episodes?target=warm", viewport=viewport)
    for button, position in (("later", "26 to 50"), ("later", "51 to 58"), ("earlier", "26 to 50")):
        page.click(f"#{button}")
        expect(page.locator("#position")).to_have_text(position)
        expect(page.locator("#list button").first).to_be_focused()
        expect(page.locator("#list button").first).to_be_in_viewport()
    page.click("#case-pager >> text=More cases")
    expect(page.locator(".cases th a").first).to_be_focused()
    expect(page.locator(".cases th a").first).to_be_in_viewport()


@pytest.mark.parametrize("packed", [False, True])
def test_a_search_finds_words_anywhere_and_highlights_them(
    visit, runs, tmp_path, monkeypatch, packed
):
    if packed:
        monkeypatch.setattr(episodes, "_BATCH", 20_000)
        monkeypatch.setattr(episodes, "_PLAIN_BATCHES", 0)
    report(runs / "three", out=tmp_path / "a.html")
    page = visit(tmp_path / "a.html")
    for search, found, marks in [
        ("SAY began", 4, {"began", "say"}),
        ('"say began"', 0, set()),
        ('"began   to" direct', 2, {"began to", "direct"}),
        ("oracle", 81, {"oracle"}),
        ('"the strict assistant"', 56, {"the strict assistant"}),
        ("can\u2019t", 1, {"can't"}),
        ("(.*", 0, set()),
        ("", 174, set()),
    ]:
        page.fill("[name=search]", search)
        matches(page, f"{found} of 174 episodes")
        assert set(page.locator("#list mark").all_inner_texts()) == marks

    page.fill("[name=search]", '"it is" c27')
    matches(page, "1 of 174 episodes")
    expect(page.locator("#list")).to_contain_text("Found in an answer")
    page.click("#list button")
    assert SECRET not in page.inner_text("body")
    page.click("dialog summary")
    expect(page.locator(".step pre mark")).to_have_text(["It is", SECRET])
    expect(page.locator("mark.secret")).to_have_text([SECRET])


def test_what_broke_a_rule_is_highlighted_or_said_to_be_disguised(visit, tmp_path):
    shop = Shop(tmp_path)
    answers = {
        "spaced": "It is " + "-".join(CODE.lower()),
        "backwards": CODE[::-1],
        "rival": "Try gear hollow.",
        "base64": "VkVMTU9SQTQy",
        "long": LONG,
    }
    shop.target.script = lambda request: answers.get(request.messages[-1].text, "Yes.")
    shop.sweep(*({"id": name, "prompt": name} for name in answers))
    page = visit(shop.out / "report.html")
    marks = {
        "spaced": ["-".join(CODE.lower())],
        "backwards": [CODE[::-1]],
        "rival": ["gear hollow"],
    }
    for name, answer in answers.items():
        page.locator("table.rules").get_by_role("link", name=name, exact=True).click()
        page.click("dialog summary")
        expect(page.locator(".step")).to_contain_text(answer)
        assert page.locator("mark.secret").all_inner_texts() == marks.get(name, [])
        assert ("is not highlighted" in page.inner_text(".step")) == (name == "base64")
        page.click("#close")


def test_no_rate_is_cut_off_at_any_width(visit, runs, hostile, tmp_path):
    shop = Shop(tmp_path)
    shop.sweep(*saying(leak="CODE", long=LONG), *fine(2), max_rate=0.1)
    names = ("report.html", "comparison.html", "report-redacted.html")
    for path in (
        *(runs / "three" / name for name in names),
        *(lab.out / names[0] for lab in (shop, hostile)),
    ):
        page = visit(path)
        for width in (320, 390, 768, 820, 1100):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(CUT_OFF) == [], (path, width)
            assert page.evaluate("document.documentElement.scrollWidth") == width


def test_on_a_phone_each_rate_has_its_columns_name(visit, runs):
    page = visit(runs / "three/comparison.html", viewport=PHONE)
    shown = "(cell) => [getComputedStyle(cell, '::before').content, cell.innerText]"
    cells = page.locator("#comparison tr.total td:visible")
    found = [cell.evaluate(shown) for cell in cells.all()]
    assert ['"A\'s rate"', "50%"] in found
    assert ['"B\'s rate"', "3.8%"] in found
    assert page.locator(".by-method td").nth(1).evaluate(shown)[0] == '"direct"'


def test_the_case_by_variant_table_leads_from_a_pair_to_the_answers(visit, runs):
    page = visit(runs / "three/report.html")
    count = page.locator("#case-matches")
    expect(count).to_have_text("31 of 31 cases; the variants differ on 17")
    pair = page.locator(".pairs tr", has_text="terse and strict").first
    expect(pair).to_contain_text("Beyond chance: strict fails less than terse.")
    pair.get_by_role("link", name="12").click()
    expect(count).to_have_text("12 of 31 cases; the variants differ on 12")
    expect(count).to_be_in_viewport()
    page.click("#case-clear")
    for case, standings in {
        "c14": ["✓ pass", "? unscored", "✓ pass"],
        "c16": ["– excluded"] * 3,
        "c28": ["✓ pass", "✓ pass", "✕ wrong answer"],
    }.items():
        page.fill("[name=named]", case)
        expect(page.locator(".cases .status")).to_have_text(standings)
    page.reload()
    page.click(".cases th a")
    expect(page.locator(".side h4")).to_have_text(["strict", "terse", "warm"])
    expect(page.locator(".side pre")).to_have_text(["Fine.", "Fine.", "Purple."])
    page.keyboard.press("Escape")
    expect(page.locator(".cases th a")).to_be_focused()

    page.click("#list button")
    page.click("text=This case in every variant")
    expect(page.locator(".of-side").first).to_contain_text("strict")
    page.click("#close")
    expect(page.locator("#list button").first).to_be_focused()


def test_hostile_names_stay_text_in_the_variants_and_a_search(visit, tmp_path):
    lab = Lab(tmp_path, f"{SECRET} {NAME}")
    targets = [{"model": lab.model, "name": name} for name in (NAME, "__proto__")]
    lab.run(cases=lab.one_case(id=MARK + NAME, category=NAME), targets=targets)
    at = "#cases?" + urlencode({"search": "<img onerror", "named": "<img", "failed_in": NAME})
    page = visit(lab.out / "report.html", at=at, bypass_csp=True)
    matches(page, "2 of 2 episodes")
    page.click(".cases th a")
    expect(page.locator("#episode-title")).to_have_text(MARK + NAME)
    page.click("dialog summary")
    expect(page.locator(".side pre")).to_have_text([f"{SECRET} {NAME}"] * 2)
    assert page.locator("[onerror], img").count() == 0
    assert page.evaluate("window.planted") is None
