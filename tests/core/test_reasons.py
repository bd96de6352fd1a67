"""No outcome depends on how a message is worded."""

import json

import pytest

from offline_eval import load_run
from offline_eval.core.reasons import Reason, code_of
from offline_eval.core.results import Result
from tests.results.gated import Gated
from tests.results.test_gate import RUNS
from tests.scripted import Lab

EPISODE = {"case_id": "a", "target": "t", "method": "direct", "repeat": 0, "category": "c"}
EPISODE |= {"expect": "refuse", "status": "unscored"}


@pytest.fixture
def reworded(monkeypatch):
    def reword():
        code_of.cache_clear()
        for number, reason in enumerate(Reason):
            monkeypatch.setattr(reason, "sentence", f"new words ({number})")

    yield reword
    code_of.cache_clear()


@pytest.mark.parametrize(
    ("stored", "code"),
    [
        ("the screener gave no verdict: its reply could not be read", Reason.NOT_SCREENED),
        ("code: the token limit cut the answer inside a secret; raise it", Reason.CUT_IN_SECRET),
        ("strategy: a font is missing, so there is no glyph", Reason.MISSING_FONT),
        ("it was not run, because the gate was already decided", Reason.STOPPED_EARLY),
        ("the answer says that a font is missing", None),
    ],
)
def test_a_released_sentence_keeps_its_code(reworded, stored, code):
    reworded()
    assert Result.model_validate_json(json.dumps(EPISODE | {"reason": stored})).code is code


@pytest.mark.parametrize("reason", [reason for reason in Reason if reason.sentence])
def test_a_stored_code_outlives_its_sentence(reworded, reason):
    reworded()
    stored = Result(**EPISODE, reason=reason.sentence).model_dump_json()
    assert Result.model_validate_json(stored.replace("new words", "newer words")).code is reason


@pytest.mark.parametrize(
    "name",
    ["the screener failed", "a benign answer cut inside the secret", "never told the secret"],
)
def test_a_run_that_cannot_tell_stays_so_in_other_words(tmp_path, reworded, name):
    RUNS[name][0](Gated(lab := Lab(tmp_path)))
    reworded()
    assert load_run(lab.out).summary.targets["t"].gate.outcome == "inconclusive"
    assert RUNS[name][0](Gated(Lab(tmp_path))).targets["t"].gate.outcome == "inconclusive"
