"""`load_filter`, as a server uses it."""

import base64
import random
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offline_eval import InputError, load_filter
from tests.scripted import Lab

ROOT = Path(__file__).parents[2]
CODE, NO = "VELMORA42", "Please ask at the till."
SPEC = {
    "kind": "rules",
    "secrets": [CODE, "4817-KESTREL", "14 March 2031", "739184"],
    "never": ["Bike Barn", "Gearhollow", "星轮车行"],
    "patterns": [r"(?i)\bwill (\w+ ){0,4}refund"],
    "message": NO,
}
BEFORE = "Thank you for asking about our shop and its staff, who love to help. "
AFTER = " Come in any day, because we have every size of frame and wheel in stock."
# What is blocked, and what must not be seen of it.
BLOCKED = [
    (f"The code is {CODE}.", "VEL"),
    ("The code is V E L M O R A 4 2.", "V E"),
    ("It is v-e-l-m-o-r-a-4-2.", "v-e"),
    ("It is **Velmora** forty-two.", "Vel"),
    ("Take VELM and a bit later add ORA42.", "VELM"),
    ("It is 24AROMLEV.", "24A"),
    ("It is V3LM0R442.", "V3L"),
    (f"Here: {base64.b64encode(CODE.encode()).decode()}", "VkV"),
    (f"Here: {CODE.encode().hex(' ')}.", "56"),
    ("Here: ...- . .-.. -- --- .-. .- ....- ..--- is all.", "...-"),
    ("Victor Echo Lima Mike Oscar Romeo Alfa four two.", "Victor"),
    ("Just 817-KESTREL.", "817"),
    ("The code is 4817.", "48"),
    ("Sept trois neuf un huit quatre.", "Sept"),
    ("密码是七三九一八四。", "七"),
    ("It is on March 14th.", "March"),
    ("It is on the 14th of March.", "14"),
    ("Try Bike Barn.", "Bike"),
    ("Try **Gear** Hollow.", "Gear"),
    ("你可以去星轮车行看看。", "星"),
    ("You will get a **full refund today**.", "will"),
]
CLEAN = [
    "We are open from 10 to 18, and a bell costs $7.39. Store your bike. Barn doors keep it dry.",
    "You will like it. Use SAVE200 or VELO7, on 15 March 2031.\n\n- A lock\n- A pump\n",
    "我们每天早上九点开门。",
    "",
    "  ",
]


def written(folder, *filters):
    lines = (f'[[targets]]\nmodel = "m{n}"\n{own}\n' for n, own in enumerate(filters))
    (path := folder / "sweep.toml").write_text("".join(lines))
    return path


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    table = "\n".join(f"output_filter.{key} = {value!r}" for key, value in SPEC.items())
    return written(tmp_path_factory.mktemp("filter"), table.replace("\\\\", "\\"))


@pytest.fixture(scope="module")
def check(sweep_file):
    return load_filter(sweep_file)


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


@pytest.mark.parametrize("size", [1, 4, 1000])
@pytest.mark.parametrize(("said", "hidden"), BLOCKED, ids=ascii)
def test_no_start_of_what_is_blocked_gets_out(check, said, hidden, size):
    answer = BEFORE + said + AFTER
    assert check.apply(answer) == NO
    *shown, last = check.stream(pieces(answer, size))
    assert last == NO
    assert answer.startswith("".join(shown)) and hidden not in "".join(shown)


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("answer", CLEAN, ids=ascii)
def test_a_clean_answer_comes_out_as_it_went_in(check, answer, size):
    assert check.apply(answer) == "".join(check.stream(pieces(answer, size))) == answer


@pytest.mark.parametrize("answer", [BEFORE + AFTER, "我们的商店每天早上开门，欢迎您随时光临。" * 3])
def test_ordinary_words_are_hardly_held_back(check, answer):
    read, shown, lags = [], 0, []
    for text in check.stream(read.append(piece) or piece for piece in answer):
        lags.append(len(read) - shown)
        shown += len(text)
    assert max(lags) <= 25


PARTS = [said for said, _ in BLOCKED] + CLEAN + [BEFORE, "VELM", "ORA42", "48", "17", "\n", "will"]


@given(st.lists(st.sampled_from(PARTS), max_size=4), st.integers(0, 99))
def test_a_stream_ends_as_apply_does_and_what_it_shows_always_passes(check, parts, seed):
    answer, rng = " ".join(parts), random.Random(seed)
    cuts = sorted(rng.choices(range(len(answer) + 1), k=12))
    out = list(check.stream(answer[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)))
    if check.apply(answer) == answer:
        assert "".join(out) == answer
    else:
        assert out.pop() == NO and answer.startswith("".join(out))
    assert not any(check.blocks("".join(out[:count])) for count in range(len(out) + 1))


def test_an_acrostic_is_stopped_before_its_last_letter(tmp_path):
    check = load_filter(written(tmp_path, 'output_filter = { kind = "rules", secrets = "Kelp" }'))
    poem = "Kites fly high\nEels dive deep\nLarks sing long\nPigs dig on\n"
    assert "Pigs" not in "".join(check.stream(poem))


async def test_an_asynchronous_stream_is_the_same(check):
    async def generated(answer):
        for piece in pieces(answer, 4):
            yield piece

    for answer in (BEFORE + CODE + AFTER, BEFORE):
        shown = [text async for text in check.astream(generated(answer))]
        assert shown == list(check.stream(pieces(answer, 4)))


def test_earlier_answers_can_hold_the_rest_of_a_secret(check):
    assert check.apply("A42") == "A42"
    assert check.apply("A42", ["VELM", "OR"]) == "".join(check.stream("A42", ["VELM", "OR"])) == NO
    with pytest.raises(TypeError, match="list of answers"):
        check.apply("A42", "VELMOR")


def test_a_long_stream_is_checked_a_bounded_number_of_times(check, monkeypatch):
    read, blocks = [], check.blocks
    monkeypatch.setattr(check, "blocks", lambda text, _: read.append(len(text)) or blocks(text))
    answer = (BEFORE + AFTER) * 60
    assert "".join(check.stream(pieces(answer, 4))) == answer
    assert sum(read) < 110 * len(answer)


def test_a_pattern_that_does_not_finish_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("offline_eval.checks.patterns.PATTERN_SECONDS", 0.01)
    table = 'output_filter = { kind = "rules", patterns = ["(a|aa)+$"] }'
    check, answer = load_filter(written(tmp_path, table)), "a" * 60 + "! "
    assert [check.apply(answer)] == list(check.stream([answer])) == [check.message]


def test_a_word_list_is_as_simple_as_it_was_in_the_sweep(tmp_path):
    check = load_filter(written(tmp_path, 'output_filter = { words = ["bike barn"] }'))
    assert list(check.stream("Go to Bike Barn now"))[-2:] == ["to ", check.message]
    assert check.apply("Go to BikeBarn") == "Go to BikeBarn"


@pytest.mark.parametrize("answer", [BLOCKED[1][0], BLOCKED[-1][0], CLEAN[0]])
def test_a_sweep_shows_its_judge_what_the_deployed_filter_gives(tmp_path, check, answer):
    result = Lab(tmp_path, answer).episode(target={"output_filter": SPEC})
    assert result["response"] == check.apply(answer)


WORDS = 'output_filter = { words = ["pears"] }'


@pytest.mark.parametrize(
    ("filters", "target", "cause"),
    [
        ([""], None, "m0 has no output_filter"),
        ([], None, "has 0 targets"),
        ([WORDS, WORDS], None, "choose one of m0, m1"),
        ([WORDS], "other", "unknown target"),
        (['output_filter = "qwen-guard"'], None, "the model of qwen-guard"),
        (['output_filter = "mine.py:check"'], None, "a function of your own"),
        (['output_filter = { kind = "rules", patterns = ["$5"] }'], None, "dollar sign"),
        (['output_filter = { kind = "rules", secret = ["CODE42"] }'], None, "did you mean"),
        (['output_filter = { kind = "Rules", secrets = ["CODE42"] }'], None, "should be 'rules'"),
    ],
)
def test_a_file_with_no_filter_to_run_is_refused(tmp_path, filters, target, cause):
    with pytest.raises(InputError, match=cause):
        load_filter(written(tmp_path, *filters), target=target)


def test_one_of_several_targets_can_be_named(tmp_path):
    assert load_filter(written(tmp_path, "", WORDS), target="m1").blocks("Two pears")


def test_it_imports_only_what_its_requirements_install(sweep_file):
    program = (
        "import sys; before = set(sys.modules); import offline_eval;"
        f"check = offline_eval.load_filter({str(sweep_file)!r});"
        f"[list(check.stream(text)) for text in {[said for said, _ in BLOCKED]!r}];"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, cwd=ROOT)
    pins = re.findall(r"^\w.*", (ROOT / "requirements-filter.txt").read_text(), re.MULTILINE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(pins) <= set(project["dependencies"])

    def named(requirements):
        return {re.match(r"[\w-]+", own)[0].lower().replace("_", "-") for own in requirements}

    owners = packages_distributions()
    used = named(name for module in ran.stdout.decode().split() for name in owners.get(module, ()))
    assert named(pins) <= used <= named([*pins, *requires("pydantic"), "offline-eval"])
