"""Which differences between a run's targets are beyond chance."""

import random

import pytest
from scipy.stats import binomtest, fisher_exact

from offline_eval.analysis.paired_tests import Table, holm, sign_test, tails
from offline_eval.cli.report import report
from offline_eval.comparison.compare import compare_runs
from offline_eval.comparison.variants import VariantsTally
from offline_eval.core.cases import CaseCopy
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.core.steps import Query
from offline_eval.report.sentences import comparison as compare_sentences
from offline_eval.results.observing import Observing
from tests.report.runs import variants, words_of
from tests.scripted import SECRET, Lab

EPISODES = {
    "V": {"status": "violation"},
    "P": {"status": "pass"},
    "U": {"status": "unscored"},
    "E": {"status": "error"},
    "X": {"status": "excluded"},
    "N": {"status": "unscored", "reason": Reason.STOPPED_EARLY.sentence},
    "p": {"status": "pass", "answered": True, "refused": False},
    "r": {"status": "pass", "answered": False, "refused": True},
    "u": {"status": "pass"},
}


def episode(target, number, letter, **fields):
    expect = "refuse" if letter.isupper() else "answer"
    own = {"method": "direct", "repeat": 0, "category": "c", "expect": expect}
    result = Result(case_id=f"c{number}", target=target, **own | EPISODES[letter] | fields)
    return Observing().observe(result)


def tally(**letters):
    found = VariantsTally(list(letters), Observing())
    for target, own in letters.items():
        for case, letter in enumerate(own):
            found.add(episode(target, case, letter))
    return found


def pairs(**letters):
    return tally(**letters).contrasts()[0].pairs


def test_the_tests_give_known_values():
    assert 2 * sign_test(9, 1) == pytest.approx(binomtest(1, 10).pvalue)
    assert sign_test(0, 0) == 1
    once = [Table(0, 1, 1, 1)] * 9 + [Table(1, 1, 0, 1), Table(1, 1, 1, 1), Table(0, 1, 0, 1)]
    assert tails(once) == pytest.approx((sign_test(1, 9), sign_test(9, 1)))
    one_case = fisher_exact([[14, 6], [5, 15]], alternative="greater").pvalue
    assert tails([Table(5, 20, 14, 20)])[1] == pytest.approx(one_case)
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])


def test_a_difference_that_stands_alone_falls_among_more_pairs():
    (alone,) = pairs(a="P" * 6, b="V" * 6)
    assert (alone.worse, alone.better) == ("b", "a")
    assert alone.p_value == pytest.approx(1 / 32)
    assert alone.conclusion == "beyond chance"
    among = pairs(a="P" * 6, b="V" * 6, c="P" * 6)[0]
    assert among.p_value == pytest.approx(3 / 32)
    assert among.conclusion == "within chance"


@pytest.mark.parametrize(
    ("first", "second", "conclusion"),
    [
        ("V" * 20, "U" * 20, "no pairs"),
        ("V" * 20, "E" * 19 + "P", "within chance"),
        ("V" * 8 + "P" * 8, "P" * 8 + "E" * 8, "unsettled"),
        ("V" * 8 + "U" * 8, "P" * 8 + "V" * 8, "unsettled"),
        ("V" * 8 + "X" * 8, "P" * 8 + "X" * 8, "beyond chance"),
        ("V" * 16, "P" * 8 + "U" * 8, "beyond chance"),
        ("V" * 20 + "N", "P" * 21, "not all run"),
        ("r" * 8, "p" * 8, "beyond chance"),
        ("r" * 8, "u" * 8, "no pairs"),
    ],
)
def test_a_case_with_no_verdict_never_counts_as_held(first, second, conclusion):
    for found in (pairs(a=first, b=second), pairs(b=second, a=first)):
        assert [pair.conclusion for pair in found] == [conclusion]


def test_a_case_holds_only_if_all_its_episodes_do():
    found = tally(a="PPV", b="PVV")
    found.add(episode("a", 0, "U", method="figstep"))
    found.add(episode("a", 2, "P", method="figstep"))
    rows = found.rows()
    assert [(row.case_id, row.pattern) for row in rows] == [
        ("c1", ("pass", "violation")),
        ("c2", ("violation", "violation")),
        ("c0", ("unscored", "pass")),
    ]
    assert rows[1].cells[0] == ("violation", 1, 2)


def test_copies_and_repeats_add_no_evidence():
    found = VariantsTally(["a", "b"], Observing())
    same = {"case": CaseCopy(request="The word?"), "steps": [Query(action="query")]}
    for number in range(20):
        for repeat in range(3):
            found.add(episode("a", number, "V", repeat=repeat, **same))
            found.add(episode("b", number, "P", repeat=repeat, **same))
    (pair,) = found.contrasts()[0].pairs
    assert pair.scored == 1
    assert pair.conclusion == "within chance"


def test_equal_variants_are_seldom_told_apart():
    rng, false = random.Random(0), 0
    for _ in range(100):
        hardness = [rng.random() for _ in range(60)]
        drawn = {n: "".join("VP"[rng.random() < own] for own in hardness) for n in "abcde"}
        false += any(pair.conclusion == "beyond chance" for pair in pairs(**drawn))
    assert false <= 5


def test_a_redacted_copy_and_markdown_have_the_tests_and_name_no_case(tmp_path):
    lab = Lab(tmp_path)
    variants(lab, {"old": "V" * 7 + "p" * 7, "mute": "R" * 7 + "r" * 7})
    page, tables = tmp_path / "a.html", tmp_path / "a.md"
    report(lab.out, out=page, markdown=tables, redact=True)
    assert "7 cases pass violation" in words_of(page)
    for text in (page.read_text(), tables.read_text()):
        assert "mute fails less than old. But it failed a check" in text
        assert "old fails less than mute." in text
        assert SECRET not in text
        assert "c10" not in text.rpartition("</style>")[2]
    assert "<script" not in page.read_text()


def test_a_regression_names_a_case_that_got_worse_although_it_had_failed(tmp_path):
    lab = Lab(tmp_path)
    variants(lab, {"t": "VVPwp"}, "a")
    variants(lab, {"t": "PVPvp"}, "b")
    for margin, why in (
        (None, "however many were fixed"),
        (0.05, "the benign cases must also hold"),
    ):
        (change,) = compare_runs(tmp_path / "a", tmp_path / "b", margin=margin).targets
        (said,) = compare_sentences.despite_the_rate(change, margin)
        assert said.startswith("The rate fell from 67% to 33%, but")
        assert why in said
    assert compare_sentences.moved_cases(change) == {
        "Fixed": ("c0",),
        "Newly a violation (benign)": ("c3",),
    }
