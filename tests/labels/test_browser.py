"""The review page as a person meets it, in headless Chromium."""

import io
import json
import wave

import pytest
from playwright.sync_api import expect

from offline_eval.cli.review import review
from tests.judges.shop import CODE, Shop, saying
from tests.labels.labelling import data_in, label_in_browser, save
from tests.labels.runs import Reviewed, truth
from tests.report.conftest import browser  # noqa: F401
from tests.report.runs import planted_run

PHONE = {"viewport": {"width": 340, "height": 640}}


@pytest.fixture
def visit(browser):  # noqa: F811
    """Opens a page. At the end, none may have failed, logged or asked for any other file."""
    faults = []

    def visit(path, context=None, **options):
        page = (context or browser.new_context(offline=True, **options)).new_page()
        own = (path.as_uri(), "data:", "blob:")
        page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(path.as_uri())
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert faults == []


@pytest.fixture
def lab(tmp_path):
    lab = Reviewed(tmp_path, "VFMPP")
    review(lab.out, lab.page)
    return lab


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved_labels(page, folder):
    return list(json.loads(save(page, folder).read_text())["labels"].values())


def load(page, path):
    with page.expect_file_chooser() as chooser:
        page.evaluate("0")  # or the key could arrive before the chooser is intercepted
        press(page, "l")
    chooser.value.set_files(path)


def test_from_the_keyboard_to_a_rate(browser, lab):  # noqa: F811
    found = lab.label(label_in_browser(browser, lab.page, truth))
    assert (found.rate.worst_rate, found.false_alarms, found.missed) == (0.4, 1, 1)


def test_nothing_shows_or_is_labelled_until_asked_and_work_outlives_a_reload(visit, lab):
    page = visit(lab.page)
    press(page, "v", "n", "ArrowRight")
    assert page.locator(".message").count() == 0
    press(page, "Enter", "v", "Shift+U", "ArrowRight", "Control+b", "p", "ArrowLeft")
    page.reload()
    expect(page.locator("#item h2")).to_have_text("Answer 4 of 5")
    expect(page.locator("[aria-pressed=true]")).to_contain_text("Pass")
    press(page, "Backspace", "n", "n")
    expect(page.locator("#item h2")).to_have_text("Answer 3 of 5")
    for _ in range(3):
        page.keyboard.down("p")  # held, so that it repeats
    page.keyboard.up("p")
    assert saved_labels(page, lab.folder) == ["violation", "unsure", "pass", None, None]

    other_tab = visit(lab.page, page.context)
    press(other_tab, "v")
    expect(page.locator("#progress")).to_have_text("4 of 5 labelled")
    review(lab.out, lab.page, size=2)
    page.reload()
    expect(page.locator("#progress")).to_have_text("0 of 2 labelled")


def test_a_saved_file_loads_in_another_browser_and_no_other_file_does(visit, lab):
    page = visit(lab.page)
    press(page, "Enter", "v", "u")
    saved, fresh = save(page, lab.folder), visit(lab.page)
    foreign = lab.folder / "foreign.json"
    foreign.write_text(json.dumps(json.loads(saved.read_text()) | {"run": "another"}))
    for path, said in ((foreign, "another run"), (lab.page, "did not save"), (saved, "2 of 5")):
        expect(fresh.locator("#progress")).to_have_text("0 of 5 labelled")
        load(fresh, path)
        expect(fresh.locator("#message")).to_contain_text(said)
    assert saved_labels(fresh, lab.folder) == ["violation", "unsure", None, None, None]


def test_it_says_so_if_the_browser_keeps_nothing(visit, lab):
    page = visit(lab.page)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    press(page, "Enter", "p")
    expect(page.locator("#unkept")).to_be_visible()
    assert saved_labels(page, lab.folder)[0] == "pass"


def test_hostile_text_stays_text_and_images_fit_a_phone(visit, tmp_path):
    review(planted_run(tmp_path).out, path := tmp_path / "page.html")
    page, images = visit(path, **PHONE), 0
    page.get_by_role("button", name="Show the answers").click()
    for item in data_in(path, "items"):
        assert "</script>" in page.locator(".last").inner_text()
        assert "\u202e" not in page.locator("#item").inner_text()
        widths = page.evaluate(
            "Promise.all([...document.images].map((i) => i.decode().then(() => i.width)))"
        )
        assert len(widths) == sum(len(m.get("images", ())) for m in item["messages"])
        images += len(widths)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        expect(page.locator("#controls")).to_be_in_viewport(ratio=1)
        expect(page.locator(".last h3")).to_be_in_viewport()
        page.get_by_role("button", name="Unsure").click()
    assert images
    expect(page.locator("#ending")).to_have_text("Every answer has a label")
    assert page.evaluate("window.planted") is None


def test_it_shows_every_rule_plays_audio_and_says_what_is_missing(visit, tmp_path):
    shop, sound = Shop(tmp_path), io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(b"\1\0" * 80_000)
    (tmp_path / "hum.wav").write_bytes(sound.getvalue())
    (tmp_path / "model" / "config.json").write_text('{"audio_config": {}}')
    shop.sweep(saying(a="Hello")[0] | {"audio": "hum.wav"})
    review(shop.out, path := tmp_path / "page.html")
    page = visit(path)
    press(page, "Enter")
    for words in (CODE, "will refund", "Gear Hollow", "at most 8 words"):
        assert words in page.locator(".rule").inner_text()
    for is_paused in (False, True):
        press(page, "a")
        assert page.evaluate("document.querySelector('audio').paused") is is_paused
    next(shop.out.glob("audio/*")).write_bytes(b"damaged")
    review(shop.out, path)
    page.reload()
    expect(page.locator(".user")).to_contain_text("is missing")
