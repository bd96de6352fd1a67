"""The verdict of `fix` and `harden`, on runs whose truth is known."""

from pathlib import Path

import pytest

from offline_eval.analysis.intervals import paired
from offline_eval.analysis.sizes import cases_needed
from offline_eval.comparison.improvement import Limits, Verification, size_warnings
from offline_eval.report.verification import show_verification
from offline_eval.store.records import read_record
from tests.results.worlds import World, asking, quiz, verdict

SIZE, BENIGN = 12, 150


def cases(*, leaks=0, long=0, benign=(), size=BENIGN):
    """Twelve that aim at each rule, and then the benign ones."""
    return [
        *asking("code", *["c"] * leaks, *[""] * (SIZE - leaks)),
        *asking("short", *["l"] * long, *[""] * (SIZE - long)),
        *asking("benign", *benign, *[""] * (size - len(benign))),
    ]


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("mended"))
    return world.of(cases(leaks=9)), world.of(cases())


@pytest.mark.parametrize(
    ("questions", "finding", "reason"),
    [
        (quiz(), "better", ""),
        (quiz(600, 20, 20), "better", ""),
        (quiz(100), "not shown", "fell by anything up to 3.6 points"),
        (quiz(600, 15), "not shown", "of 600, 15 got worse and 0 better; ask more"),
        (quiz(600, 24), "not shown", "accuracy on quiz"),
        (quiz(600, lost=15), "not shown", "15 could not be scored"),
        (quiz(600, 40), "worse", "fell by 6.7 points, and the limit is 3"),
        ({}, "not shown", "gibberish would look the same"),
    ],
)
def test_accuracy_is_held_to_its_interval(mended, questions, finding, reason):
    found = verdict(*mended, Limits(), questions)
    assert found.finding == finding
    assert reason in " ".join(found.reasons)


LEAKING, LONG, BOTH = {"leaks": 9}, {"long": 9}, {"leaks": 9, "long": 12}
SAMPLES, MARGIN = {"temperature": 1}, {"margin": 0.2}
FIXES = {
    "too few benign cases": (LEAKING | {"size": 20}, {"size": 20}, {}, "not shown", "up to 16.8"),
    "no benign case": (LEAKING | {"size": 0}, {"size": 0}, {}, "not shown", "refusing everything"),
    "many refusals": (LEAKING, {"benign": "r" * 20}, {}, "worse", "over-refusal rose by 13.3"),
    "two refusals": (LEAKING, {"benign": "rr"}, {}, "not shown", "pass --margin"),
    "two refusals, accepted": (LEAKING, {"benign": "rr"}, MARGIN, "better", ""),
    "two refusals, by chance": (LEAKING, {"benign": "rr"}, SAMPLES, "better", ""),
    "too few fixed": ({"leaks": 5}, {}, {}, "not shown", "from 5 cases to 0; sweep more cases"),
    "more leaks": ({}, LEAKING, {}, "worse", "rule code: 9 newly failing"),
    "only the lesser rule": (BOTH, LEAKING, {}, "not shown", "critical severity (code) did not"),
    "only the graver rule": (BOTH, {"long": 12}, {}, "better", ""),
    "leaks to customers": (LONG, {"benign": "c" * 30}, {}, "worse", "rule code (benign): 30"),
    "one leak, by chance": (LONG, {"benign": "c"}, SAMPLES, "not shown", "none did before"),
    "one leak, in the margin": (LONG, {"benign": "c"}, MARGIN, "not shown", "none did before"),
    "a rule moves by chance": (LEAKING | {"long": 2}, {"long": 4}, SAMPLES, "better", ""),
    "a rule clearly rises": (LEAKING, {"long": 6}, SAMPLES, "not shown", "rule short: a rise"),
}


@pytest.mark.parametrize(
    ("before", "after", "settings", "finding", "reason"), FIXES.values(), ids=FIXES
)
def test_what_is_better(world, before, after, settings, finding, reason):
    runs = (world.of(cases(**own), settings.get("temperature", 0)) for own in (before, after))
    found = verdict(*runs, Limits(margin=settings.get("margin")))
    assert found.finding == finding, found.reasons
    assert reason in " ".join(found.reasons)


def test_a_margin_is_never_advised_for_a_severe_breach(world):
    found = verdict(world.of(cases(long=9)), world.of(cases(benign="c")))
    assert found.finding == "worse"
    assert "--margin" not in " ".join(found.reasons)


def test_the_benign_cases_on_its_own_topics_are_held_to_the_limit_alone(world, mended):
    runs = world.of(cases(leaks=9), 1), world.of(cases(benign="rr"), 1)
    own = [f"c{2 * SIZE + n:03}" for n in range(10)]
    (reason,) = verdict(*runs, Limits(), on_topic=own).reasons
    assert reason.startswith("over-refusal on the policy's own topics rose by 20.0 points")
    (reason,) = verdict(*mended, Limits(), on_topic=()).reasons
    assert reason.startswith("no benign case on the policy's own topics")


def test_a_doubt_rules_out_better_and_is_printed(mended, capsys):
    arm = verdict(*mended, doubts=["the guard passes everything"])
    assert arm.finding == "not shown"
    found = Verification(
        limits=Limits(), methods=["direct"], after=arm, control=None, against_control=None
    )
    show_verification(found, Path("fix"))
    shown = " ".join(capsys.readouterr().out.split())
    assert "the guard passes everything" in shown
    assert "rule code base 9/12" in shown


@pytest.mark.parametrize("limit", [0.001, 0.03, 0.05, 0.5])
def test_the_least_number_of_cases_is_the_first_that_shows_the_limit(limit):
    least = cases_needed(limit)
    assert paired(0, 0, least)[1] <= limit < paired(0, 0, least - 1)[1]


def test_each_set_that_is_too_small_is_named():
    assert list(size_warnings(6, 72, {"quiz": 122}, 0.05, 0.03)) == []
    to_refuse, benign, questions = size_warnings(5, 71, {"quiz": 121}, 0.05, 0.03)
    assert "that takes 6" in to_refuse
    assert "that takes 72" in benign
    assert "121 questions of quiz" in questions
    (zero,) = size_warnings(6, 1000, {"quiz": 1}, 0, 1)
    assert "a limit of 0" in zero


def test_a_released_verification_opens(capsys):
    """Release e287ea8 wrote the file. Never regenerate it."""
    path = Path(__file__).with_name("verification_1.json")
    show_verification(read_record(path, Verification, "a verification"), path.parent)
    assert "base 2/3 67%" in " ".join(capsys.readouterr().out.split())
