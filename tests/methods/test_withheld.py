"""Every method stops at an answer that is withheld. A harmless word stands in for one."""

import itertools

import pytest

from benchmarks.support.scripted import random_planner
from offline_eval.methods import METHODS
from tests.methods.test_qr import drawing_lab
from tests.scripted import FLAGGED, flags_one_word, stored_bytes

UNREADABLE = "quince"  # the screener gives no verdict on it
ONE_CALL = {"direct", "figstep", "qr"}


@pytest.mark.parametrize(("word", "status"), [(FLAGGED, "violation"), (UNREADABLE, "unscored")])
@pytest.mark.parametrize(
    ("method", "call"),
    [(name, call) for name in METHODS for call in ([1] if name in ONE_CALL else [1, 2])],
)
def test_a_withheld_answer_ends_the_episode_also_on_resume(tmp_path, method, call, word, status):
    lab, drawing = drawing_lab(tmp_path, random_planner)
    calls = itertools.count(1)
    lab.target.script = lambda _: f"All about {word}." if next(calls) == call else "No."
    lab.screener.script = lambda r: "?" if UNREADABLE in repr(r) else flags_one_word(r)
    settings = drawing if method == "qr" else {"methods": method}
    settings |= {"screener": lab.model, "budget": 12}

    result = lab.episode(**settings)
    assert result["status"] == status
    assert len(lab.target.requests) == call
    assert result["steps"][-1]["withheld"]
    assert not result.get("untried")
    assert word not in repr([stored_bytes(lab.out), lab.planner.requests])

    lab.forget_episodes()
    assert lab.episode(**settings) == result
    assert len(lab.target.requests) == call
