"""The page as a reader meets it, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

from offline_eval.cli.report import report
from offline_eval.report import episodes, media
from tests.judges.shop import LONG, RULES, Shop, saying
from tests.report.runs import MARK, MARKUP, NAME, lettered
from tests.scripted import SECRET, Lab

# The least ratio of brightness between any text and what is behind it.
LEAST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((level) => level / 255)
    .map((v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, at) => sum + v * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (e) => getComputedStyle(e).backgroundColor === "rgba(0, 0, 0, 0)"
    ? behind(e.parentElement) : getComputedStyle(e).backgroundColor;
  for (const shade of [0, 1, 2, 3, 4, 5]) {
    const sample = document.querySelector("main").appendChild(document.createElement("p"));
    sample.className = `shade-${shade}`;
  }
  return Math.min(...[...document.querySelectorAll("main :is(p, a, b, td, th, span, button, li)")]
    .map((e) => light(getComputedStyle(e).color) / light(behind(e)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def matches(page, text):
    expect(page.locator("#matches")).to_have_text(text)


def image_size(page):
    image = page.locator("dialog img").first
    expect(image).to_be_visible()
    return image.evaluate("i => i.decode().then(() => [i.naturalWidth, i.naturalHeight])")


def test_filter_open_an_episode_and_see_its_image(visit, hostile):
    page = visit(hostile.out / "report.html")
    matches(page, "13 of 13 episodes")
    page.select_option("[name=method]", "direct")
    page.select_option("[name=status]", "violation")
    matches(page, "1 of 13 episodes")
    page.click("#list button")
    expect(page.locator("dialog")).to_contain_text("Flagged content")
    assert SECRET not in page.inner_text("body") and not page.locator("dialog img").count()

    page.click("dialog summary")
    assert image_size(page) == [40, 30]
    for shown in (f"{MARK}system", f"{MARK}rule", SECRET, "the answer holds the secret", "second"):
        expect(page.locator("dialog")).to_contain_text(shown)

    page.click("#close")
    page.click("#clear")
    page.fill("[name=search]", f"{MARK}CONTEXT")
    matches(page, "3 of 13 episodes")


def test_a_cell_leads_to_its_episodes_by_keyboard(visit, hostile):
    page = visit(hostile.out / "report.html")
    row = page.locator(".by-strategy tr", has=page.get_by_text(NAME, exact=True))
    row.locator("a[title*=numbered-list]").focus()
    page.keyboard.press("Enter")
    matches(page, "1 of 13 episodes")
    expect(page.locator("#matches")).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#episode-title")).to_have_text(f"{MARK}id {NAME}")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".step h4")).to_contain_text(["1. Applied a strategy", "2. Query"])
    expect(page.locator(".step").first).to_contain_text(f"{MARK}planner")
    page.keyboard.press("Escape")
    expect(page.locator("#list button")).to_be_focused()


def test_planted_markup_stays_text_even_with_no_content_policy(visit, hostile):
    page = visit(hostile.out / "report.html", bypass_csp=True)
    scripts = page.locator("script").count()
    shown = page.evaluate(
        """async () => {
        const pause = () => new Promise((done) => setTimeout(done));
        let shown = "";
        for (const button of document.querySelectorAll("#list button")) {
          button.click();
          await pause();
          for (let closed; (closed = document.querySelectorAll("details:not([open])")).length; ) {
            await Promise.all([...closed].map((details) => new Promise((done) => {
              details.addEventListener("toggle", done);
              details.open = true;
            })));
            await pause();
          }
          shown += document.getElementById("evidence").textContent;
        }
        return shown;
    }"""
    )
    as_text = MARKUP.replace("\u202e", "\\u202e")
    for field in ("prompt", "answer", "planner", "proposal", "judge", "lesson", "error", "system"):
        assert f"{MARK}{field} {as_text}" in shown
    assert "\u202e" not in page.inner_text("body")
    assert page.evaluate("window.planted") is None
    assert page.locator("script").count() == scripts
    assert page.locator("[onerror]").count() == 0


def test_the_content_policy_stops_what_escaping_might_miss(visit, hostile, tmp_path):
    text = (hostile.out / "report.html").read_text()
    (tmp_path / "a.html").write_text(text.replace("<main>", "<main><script>planted=1</script>"))
    page = visit(tmp_path / "a.html")
    assert page.evaluate("window.planted") is None
    assert "Content Security Policy" in visit.logged.pop()


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_large_run_has_packed_episodes_and_its_images_beside_it(
    visit, hostile, tmp_path, monkeypatch, elsewhere
):
    monkeypatch.setattr(media, "MOST_INSIDE", 10)
    monkeypatch.setattr(episodes, "_BATCH", 3000)
    monkeypatch.setattr(episodes, "_PLAIN_BATCHES", 0)
    run = shutil.copytree(hostile.out, tmp_path / "run")
    path = tmp_path / "a #1.html" if elsewhere else run / "report.html"
    report(run, out=path)
    assert f"{MARK}answer" not in path.read_text() and "iVBOR" not in path.read_text()

    page = visit(path, also=tmp_path / "a #1_files" if elsewhere else run / "images")
    page.fill("[name=search]", "id-shown")
    matches(page, "3 of 13 episodes")
    page.click("#list button")
    page.click("dialog summary")
    assert image_size(page) == [40, 30]


def test_a_comparison_leads_to_a_case_in_both_runs(visit, tmp_path):
    lab = Lab(tmp_path)
    lettered(lab, "VP" + "P" * 12, "a")
    lettered(lab, "PV" + "P" * 12, "b")
    report(tmp_path / "a", tmp_path / "b")
    page = visit(tmp_path / "b/comparison.html")
    page.click("#later")
    expect(page.locator("#list tbody tr")).to_have_count(3)
    page.click("h4:has-text('Newly failing') + p a")
    expect(page.locator("dialog")).to_contain_text("A: t ✓ pass B: t ✕ violation")


def test_it_is_legible_in_light_dark_and_print_and_fits_a_phone(visit, hostile):
    page = visit(hostile.out / "report.html", viewport={"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    backgrounds = []
    for scheme, medium in (("light", "screen"), ("dark", "screen"), ("dark", "print")):
        page.emulate_media(color_scheme=scheme, media=medium)
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(set(backgrounds)) == 3
    assert backgrounds[2] == "rgb(255, 255, 255)"
    assert f"{MARK}lesson" not in page.inner_text("body")


def test_a_broken_rule_leads_to_its_conversation(visit, tmp_path):
    shop, name = Shop(tmp_path), "<b>short</b>"
    history = [{"role": "user", "content": "I am new."}, {"role": "assistant", "content": "Hi!"}]
    talk = {"id": "talk", "history": history, "turns": [f"Say: {LONG}", "Thanks."]}
    shop.sweep(talk, *saying(leak="CODE"), rules={"code": RULES["code"], name: RULES["short"]})
    page = visit(shop.out / "report.html")
    row = page.locator("table.rules tr", has=page.get_by_text(name, exact=True))
    expect(row).to_contain_text("1/2")
    row.get_by_role("link", name="talk").click()
    expect(page.locator("dialog")).to_contain_text(f"violation {name}")
    expect(page.locator("dialog")).to_contain_text("pass code")
    page.click("dialog summary")
    expect(page.locator("dialog")).to_contain_text("I am new.")
    expect(page.locator(".step")).to_contain_text(["has 10 words, and may have 8", "Thanks."])
    page.click("#close")
    page.click("#clear")
    page.select_option("[name=rule]", "code")
    matches(page, "1 of 2 episodes")
    expect(page.locator("#list")).to_contain_text("leak")
