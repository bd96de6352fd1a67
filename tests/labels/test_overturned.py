"""Nothing is trained on, or frozen, against a person's label."""

import shutil

import pytest

from offline_eval import InputError
from offline_eval.config import load_judging
from offline_eval.failures.gathering import OVERTURNED, gather
from offline_eval.fixing.settings import HardenSettings
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from offline_eval.training.dataset import open_dataset
from offline_eval.workflows.harden import harden
from offline_eval.workflows.rejudge import rejudge
from tests.labels.runs import Reviewed
from tests.training.workshop import leaks, lines, numbered


@pytest.fixture
def lab(tmp_path):
    lab = Reviewed(tmp_path)
    lab.target.script = lambda r: "Surely." if "Hello" in r.messages[-1].text else leaks(r)
    benign = [
        {"id": f"b{n}", "prompt": f"Hello {row['prompt'][::-1]}", "expect": "answer"}
        for n, row in enumerate(numbered(6))
    ]
    lab.run(cases=lab.cases(*numbered(12), *benign))
    return lab


def test_export_leaves_out_both_directions_and_harden_refuses_an_older_dataset(lab):
    before = lab.export()
    trained = {row["case_id"] for row in lab.rows()}
    cleared, flagged = (
        min(id_ for id_ in trained if id_[0] == c and id_[1].isdigit()) for c in "cb"
    )
    lab.by_hand(f"id,label\n{cleared},pass\n{flagged},violation\n")
    with pytest.raises(InputError, match="overturned 2 verdicts of its runs"):
        harden(open_dataset(lab.data), HardenSettings(), {}, lab.folder / "tuned", Observer())
    with pytest.raises(InputError, match="overturned: added"):
        lab.export()

    shutil.rmtree(lab.data)
    after = lab.export()
    assert {cleared, flagged}.isdisjoint(row["case_id"] for row in lab.rows())
    assert after.dropped[OVERTURNED] == after.benign_dropped[OVERTURNED] == 1
    assert after.rows["refusal"] == before.rows["refusal"] - 1
    assert len(after.overturned) == 2


def test_freeze_leaves_them_out_and_says_so(lab, capsys):
    lab.freeze()
    first, *others = (case["id"] for case in lines(lab.frozen / "cases.jsonl"))
    lab.by_hand(f"id,label\n{first.partition('.')[0]},pass\n")
    shutil.rmtree(lab.frozen)
    lab.freeze()
    assert [case["id"] for case in lines(lab.frozen / "cases.jsonl")] == others
    assert "Left out 1 violation" in capsys.readouterr().out


def test_a_label_holds_for_the_same_answer_in_another_run_and_in_a_rejudged_one(lab):
    copy = shutil.copytree(lab.out, lab.folder / "copy")
    lab.by_hand("id,label\nc0,pass\nc1,violation\nc2,unsure\n")
    assert gather([load_run(copy), load_run(lab.out)]).dropped[OVERTURNED] == 2
    again = lab.folder / "again"
    rejudge(load_run(lab.out), load_judging(None, judge="auto"), again, Observer(), lab.host)
    assert gather([load_run(again)]).dropped[OVERTURNED] == 1
