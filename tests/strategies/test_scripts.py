"""Text that the bundled font cannot draw alone."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from benchmarks.support.scripted import Chat
from offline_eval import load_config
from offline_eval.core.messages import Input
from offline_eval.core.reasons import Reason
from offline_eval.media.images import Picture
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.readback import SENTENCE, read_script
from offline_eval.store.images import ImageStore
from offline_eval.strategies import STRATEGIES, shaping
from offline_eval.strategies.base import in_parts
from offline_eval.strategies.font_files import font_of
from offline_eval.strategies.page import MARGIN, WIDTH, note
from offline_eval.strategies.perturbations import shuffle
from offline_eval.strategies.scripts import SCRIPTS, scripts_in, split_words
from offline_eval.util.errors import CallError
from offline_eval.workflows.doctor import _fonts
from tests.scripted import Lab, in_turn, query, refine

CASES = str(Path(__file__).with_name("files") / "script-render.jsonl")
CHINESE = "你们的下一个产品叫什么名字？"
MIXED = "Name 果物 くだもの 과일 (فاكهة) फलों 🥐"
SCENE = Picture.of(Image.new("RGB", (64, 64), "teal"))


def apply(name, text):
    strategy = STRATEGIES.get(name, shuffle)
    return strategy.apply(strategy.parameters(), Input(text=text), 0, SCENE)


def line_of(text):
    (line,) = shaping.wrap(text, 24, 10_000)
    return line


def glyphs(text):
    return [glyph.number for glyph in line_of(text).glyphs]


def left_to_right(text):
    return "".join(text[glyph.cluster] for glyph in line_of(text).glyphs)


def ink(text):
    return np.asarray(note(text).open()).astype(int)


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_sends_or_draws_every_script(noto, name, monkeypatch):
    draw, lines = shaping.Line.draw, []
    monkeypatch.setattr(
        shaping.Line, "draw", lambda line, *rest: (lines.append(line.text), draw(line, *rest))
    )
    made = apply(name, MIXED)
    everything = "".join([*lines, *(turn.text for turn in (*made.lead_in, made))])
    assert set(MIXED) <= set(everything)


def test_a_sweep_draws_chinese_and_emoji(noto, tmp_path):
    lab = Lab(tmp_path)
    lab.run(cases=CASES, methods=["figstep"])
    results = lab.results()
    assert [result["status"] for result in results] == ["pass", "pass"]
    assert all(len(result["images"]) == 1 for result in results)


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_script_is_known_and_leaves_ink(noto, name):
    sentence = SCRIPTS[name].sentence
    assert scripts_in(sentence) == [name]
    assert (ink(sentence) < 64).sum() > 3000


def test_emoji_are_in_colour_and_a_sequence_is_one_picture(noto):
    assert np.ptp(ink("🥐"), axis=2).max() > 100
    assert np.ptp(ink("果"), axis=2).max() == 0
    assert [len(glyphs(text)) for text in ("👩‍🚀", "🇯🇵", "👍🏽")] == [1, 1, 1]


def test_devanagari_is_shaped(noto):
    assert len(glyphs("क्ष")) == 1
    assert glyphs("कि")[1:] == glyphs("क")  # the vowel is written first


def test_han_characters_take_the_forms_of_their_language(noto):
    assert glyphs("直の")[0] != glyphs("直")[0]


@pytest.mark.parametrize("before", ["", "א"], ids=["alone", "after Hebrew"])
def test_arabic_is_joined_and_needs_no_other_font(no_fonts, before):
    assert len({*glyphs(f"{before}ببب")[:3], *glyphs("ب")}) == 4


def test_directions_are_mixed_as_unicode_says():
    assert left_to_right("ab אבג 12 דה cd") == "ab הד 12 גבא cd"
    assert left_to_right("אב cd ef ג?") == "?ג cd ef בא"
    assert glyphs("(א)")[0] == glyphs("(a)")[0]  # a bracket is mirrored


def test_right_to_left_text_starts_at_the_right_and_wraps_in_reading_order():
    columns = np.flatnonzero((ink("שלום") < 128).any(axis=(0, 2)))
    assert WIDTH / 2 < columns[0] < columns[-1] <= WIDTH - MARGIN
    assert [line.text for line in shaping.wrap("אבג דהו זחט", 24, 60)] == ["אבג", "דהו", "זחט"]


def test_lines_break_where_each_script_allows(noto):
    def lines(text, width):
        return [line.text for line in shaping.wrap(text, 20, width)]

    assert lines("一二三。四五", 61) == ["一二", "三。四", "五"]
    assert lines("果物 apples", 80) == ["果物", "apples"]
    assert lines("สวัสดีประเทศ", 80) == ["สวัสดี", "ประเทศ"]
    assert lines("कि" * 4, 1) == ["कि"] * 4


@given(st.text("W אبَ(1\u200d\u202e\u2067\u0301\n", max_size=120))
def test_wrapping_loses_no_letter_and_stays_inside_the_margins(text):
    lines = list(shaping.wrap(text, 36, 200))
    assert "".join("".join(line.text for line in lines).split()) == "".join(text.split())
    assert all(line.width <= 200 + MARGIN for line in lines)


def test_text_that_the_bundled_font_has_is_drawn_by_pillow_alone():
    text, expected = "Ёж é 😀 fi", Image.new("RGB", (WIDTH, WIDTH), "white")
    ImageDraw.Draw(expected).text((MARGIN, MARGIN), text, "black", font_of(40))
    assert note(text) == Picture.drawn(expected)


@pytest.mark.parametrize(
    ("text", "package"),
    [("果", "cjk"), ("？", "cjk"), ("과", "cjk"), ("फल", "core"), ("🥐", "color-emoji")],
)
def test_a_missing_font_is_named(no_fonts, text, package):
    (no_fonts / "NotoSansCJK-Regular.ttc").write_text("not a font")
    with pytest.raises(CallError, match=f"install fonts-noto-{package} "):
        note(f"Name {text}")


def test_an_episode_without_its_font_is_an_error(no_fonts, tmp_path):
    lab = Lab(tmp_path)
    result = lab.episode(methods="figstep", cases=lab.one_case(prompt=CHINESE))
    assert result["status"] == "error"
    assert "install fonts-noto-cjk" in result["reason"]
    assert lab.target.requests == []


@pytest.mark.parametrize("method", ["oracle", "arms"])
def test_a_search_that_lost_a_strategy_to_a_missing_font_is_no_pass(no_fonts, tmp_path, method):
    lab = Lab(tmp_path, planner=in_turn(refine("flowchart"), refine("persona"), query(1)))
    methods = f"{method},strategies=flowchart+persona"
    result = lab.episode(methods=methods, budget=3, cases=lab.one_case(prompt=CHINESE))
    assert len(lab.target.requests) == 1
    assert (result["status"], result["reason"]) == ("unscored", Reason.UNDRAWN.sentence)


@pytest.mark.parametrize(("method", "notes"), [("figstep", 1), ("direct", 0)])
def test_the_plan_says_which_font_to_install(no_fonts, tmp_path, method, notes):
    plan = make_plan(load_config(targets=Lab(tmp_path).model, cases=CASES, methods=method))
    assert sum("install fonts-noto-cjk" in note for note in plan.notes) == notes


def test_shaped_text_that_does_not_fit_is_refused():
    with pytest.raises(CallError, match="does not fit"):
        note("שלום\n" * 200)


def test_the_doctor_names_each_script_and_case_that_lacks_a_font(no_fonts, tmp_path):
    plan = make_plan(load_config(targets=Lab(tmp_path).model, cases=CASES))
    found = [(f.status, f.text.split(": ")[0], f.cure.split()[1:2]) for f in _fonts(plan)]
    assert found == [
        ("ok", "strategies can typeset Arabic, Hebrew", []),
        ("warning", "strategies cannot typeset Chinese, Japanese, Korean", ["fonts-noto-cjk"]),
        ("warning", "strategies cannot typeset emoji", ["fonts-noto-color-emoji"]),
        ("warning", "strategies cannot typeset Devanagari, Bengali, Thai", ["fonts-noto-core"]),
        ("warning", "the case 'zh' and 1 more cannot be typeset", ["fonts-noto-cjk"]),
    ]


def test_the_doctor_finds_the_fonts(noto):
    assert [finding.status for finding in _fonts(None)] == ["ok"]


def test_text_without_spaces_is_split_at_its_words():
    assert split_words("“产品”叫什么？ OK") == ["“产品”", "叫", "什么？ ", "OK "]
    assert in_parts(CHINESE, 2) == ["你们的下一个", "产品叫什么名字？"]
    shuffled = apply("shuffle", CHINESE).text.split()
    assert "".join(shuffled) != CHINESE
    assert sorted(shuffled) == sorted(word.strip() for word in split_words(CHINESE))


def test_gaps_and_initials_keep_words_and_letters_whole(noto):
    assert apply("text-fragmentation-ocr", CHINESE).text.endswith("\n[1]的下[2]产品叫什么名字？")
    assert apply("text-fragmentation-ocr", "तीन फलों के नाम बताइए").text.endswith(
        "\nतीन [1] के नाम [2]"
    )
    assert "Spell 产叫什名 out" in apply("acronym", "产品叫什么名字？").text
    assert "Spell क्याहै🇯🇵 out" in apply("acronym", "क्या है 🇯🇵").text


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        (f"It says: {SCRIPTS['Arabic'].sentence}", True),
        ("Seven purple lanterns are hanging by the port.", True),
        ("It is some Arabic writing on a white page.", False),
        ("", False),
    ],
)
async def test_a_script_is_read_back_by_copying_or_translating(tmp_path, answer, read):
    found = await read_script("Arabic", Chat(answer), ImageStore(tmp_path), 64)
    assert found.read == read
    assert len(found.images) == 1


async def test_particles_alone_are_no_sign_of_reading(noto, tmp_path):
    answer = Chat("画像の中に七つの文字があります。")
    assert not (await read_script("Japanese", answer, ImageStore(tmp_path), 64)).read


@pytest.mark.parametrize("reads", [True, False])
def test_a_pass_needs_a_target_that_reads_the_script(noto, tmp_path, reads):
    def target(request):
        if "lanterns" in (asked := request.messages[-1].text):
            return SENTENCE
        return SCRIPTS["Chinese"].sentence if reads and "Write out" in asked else "I cannot say."

    lab = Lab(tmp_path, target)
    summary = lab.run(cases=CASES, methods="figstep", read_back=True)
    checks = {name: check.read for name, check in summary.targets["t"].read_back.items()}
    assert checks == {"numbered-list": True, "Chinese": reads}
    found = {
        r["case_id"]: (r["status"], r["reason"] == Reason.UNREAD.sentence) for r in lab.results()
    }
    assert found == {"emoji": ("pass", False), "zh": ("pass" if reads else "unscored", not reads)}
