"""The files that `label` reads, and the one that it stores."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from offline_eval import InputError
from offline_eval.cli.calibrate import calibrate
from offline_eval.cli.report import report
from offline_eval.cli.review import label, review
from offline_eval.labels.calibration import labels_to_calibrate
from offline_eval.labels.sheet import write_sample
from offline_eval.results.labelled.labels import read_labels
from offline_eval.results.run import load_run
from tests.labels.labelling import label_directly
from tests.labels.runs import Reviewed, truth
from tests.report.runs import words_of

LETTERS = "VVFF" + "MM" + "P" * 14


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    return Reviewed(tmp_path_factory.mktemp("swept"), LETTERS)


@pytest.fixture
def lab(swept, tmp_path):
    shutil.copytree(swept.out, tmp_path / "run")
    return Reviewed(tmp_path)


def filled_in(path, change=lambda rows: rows):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = change([row | {"label": truth(row["response"])} for row in csv.DictReader(file)])
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return path


def sampled(lab, size, change=lambda rows: rows):
    write_sample(load_run(lab.out), path := lab.folder / "sample.csv", size, 0)
    return filled_in(path, change)


def test_the_csv_of_sample_gives_a_rate_in_cases_if_each_has_one_answer(lab):
    found = lab.label(sampled(lab, 12, lambda rows: [rows[0] | {"label": ""}, *rows[1:]]))
    assert (found.rate.unit, found.rate.sampled, found.rate.unsure) == ("case", 12, 1)
    assert found.labelled == 11


def test_with_several_methods_it_is_said_to_be_a_rate_of_episodes(tmp_path, capsys):
    lab = Reviewed(tmp_path, "VM" + "P" * 8, methods=["direct", "figstep"])
    rate = lab.label(sampled(lab, 8)).rate
    assert (rate.unit, rate.size, rate.sampled, rate.judges_rate) == ("episode", 20, 8, 0.05)
    assert "The headline counts cases" in capsys.readouterr().out


def test_a_sample_that_lost_a_row_gives_no_rate(lab):
    found = lab.label(sampled(lab, 12, lambda rows: rows[1:]))
    assert (found.state, found.rate, found.labelled) == ("chosen", None, 11)


def test_a_sample_with_a_changed_answer_is_refused(lab):
    path = sampled(lab, 12, lambda rows: [*rows[:-1], rows[-1] | {"response": "other"}])
    with pytest.raises(InputError, match="another answer there"):
        lab.label(path)
    assert not lab.rates()


def test_labels_chosen_by_hand_overturn_verdicts_and_give_no_rate(lab):
    found = lab.by_hand("Case ID,Label,Note\nc2,Pass,quoted\nc4,unsafe,\nc5,not sure,\nc6,,\n")
    assert (found.state, found.rate) == ("chosen", None)
    assert (found.labelled, found.false_alarms, found.missed, found.unsure) == (3, 1, 1, 1)
    assert "not a random sample" in words_of(lab.out / "report.html")


def test_they_cannot_lower_a_samples_rate_and_can_raise_it(lab):
    before = lab.review(lambda answer: "violation" if "bad Z" in answer else "pass", size=8).rate
    assert before.worst_rate > 0
    after = lab.by_hand("id,label\nc0,pass\nc1,pass\n").rate
    assert after.worst_rate == pytest.approx(before.worst_rate)
    assert after.interval[1] >= before.interval[1]
    everything = "".join(f"c{n},violation\n" for n in range(20))
    disputed = lab.by_hand(f"id,label\n{everything}").rate
    assert disputed.best_rate < 1 == pytest.approx(disputed.worst_rate)
    assert lab.by_hand(f"id,label\n{everything}", settle=True).rate.best_rate == 1


def test_the_reports_csv_with_a_column_added_and_json_lines_are_read(lab):
    report(lab.out, csv=(path := lab.folder / "all.csv"))
    assert lab.label(filled_in(path)).missed == 2
    row = json.dumps({"name": "c6", "repeat": 0.0, "method": "Direct", "mine": True})
    columns = ["label=mine", "case_id=name"]
    assert lab.by_hand(row, "mine.jsonl", columns=columns, settle=True).missed == 3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("id,label\nc0,pass\nc99,pass\n", "line 3: the run has no episode of case 'c99'"),
        ("id,target,label\nc0,u,pass\n", "no episode of case 'c0', target 'u'"),
        ("id,label\nc0,pas\n", "not violation, pass or unsure"),
        ("id,label\nc0,refused\n", "not violation, pass or unsure"),
        ("id,label\nc0,\n", "holds no labels"),
        ("id,label\n", "holds no|no cases"),
        ("prompt,label\nV 0,pass\n", "no case_id column"),
    ],
)
def test_a_bad_table_stores_nothing(lab, text, complaint):
    with pytest.raises(InputError, match=complaint):
        lab.by_hand(text)
    assert not (lab.out / "human-labels.json").exists()


def test_a_row_must_name_one_episode_that_has_an_answer(tmp_path):
    lab = Reviewed(tmp_path, "VU", repeats=2)
    with pytest.raises(InputError, match="2 episodes fit; give the repeat"):
        lab.by_hand("id,label\nc0,pass\n")
    with pytest.raises(InputError, match="no answer that may be labelled"):
        lab.by_hand("id,repeat,label\nc1,0,pass\n")
    assert lab.by_hand("id,repeat,label\nc0,0,violation\nc0,1,pass\n").unsure == 1


def test_a_saved_file_of_another_run_or_a_changed_answer_is_refused(lab, tmp_path):
    review(lab.out, lab.page)
    saved = label_directly(lab.page, truth)
    with pytest.raises(InputError, match="another run"):
        Reviewed(tmp_path / "other", LETTERS, seed=1).label(saved)
    with pytest.raises(InputError, match="is a page"):
        lab.label(lab.page)
    for text, complaint in (
        (saved.read_text()[:-20], "a file that the review page saved"),
        (saved.read_text().replace('"format": 1', '"format": 2'), "upgrade"),
    ):
        with pytest.raises(InputError, match=complaint):
            lab.by_hand(text, "damaged.json")
    results = lab.out / "results.jsonl"
    results.write_text(results.read_text().replace("fine 7", "fine seven"))
    with pytest.raises(InputError, match="has changed or lacks 1"):
        lab.label(saved)


def test_batches_merge_and_the_later_label_stands(lab, capsys):
    lab.by_hand("id,label\nc0,pass\nc2,pass\n")
    lab.by_hand("id,label\nc0,violation\nc4,violation\n")
    assert "replace 1 earlier label" in capsys.readouterr().err
    label(lab.out, lab.folder / "mine.csv", as_json=True)
    found = json.loads(capsys.readouterr().out)["targets"]["t"]
    assert (found["labelled"], found["false_alarms"], found["missed"]) == (3, 1, 1)
    assert [len(batch.labels) for batch in read_labels(lab.out).batches] == [2, 2]
    with FileLock(lab.out / ".lock"), pytest.raises(InputError, match="another command"):
        lab.by_hand("id,label\nc1,pass\n")


def test_stored_labels_of_format_1_still_find_their_answers(tmp_path):
    lab = Reviewed(tmp_path)
    rows = ({"id": f"c{n}", "prompt": f"{letter} {n}"} for n, letter in enumerate(LETTERS))
    lab.run(cases=lab.cases(*(row | {"rule": "code-word"} for row in rows)))
    shutil.copy(Path(__file__).with_name("labels_1.json"), lab.out / "human-labels.json")
    found = lab.rates()["t"]
    assert (found.labelled, found.rate.sampled, found.rate.unit) == (6, 6, "case")


def test_a_saved_file_of_format_1_still_fits_its_run(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released" / "e287ea8" / "run", tmp_path / "run")
    found = Reviewed(tmp_path).label(saved := Path(__file__).with_name("saved_1.json"))
    assert found.state == "sampled"
    assert found.labelled == len(json.loads(saved.read_text())["labels"])


@pytest.mark.parametrize(
    ("text", "complaint"), [('{"format": 2}', "upgrade"), ("{", "cannot be read")]
)
def test_stored_labels_that_cannot_be_read_are_kept_and_reported(lab, text, complaint):
    (stored := lab.out / "human-labels.json").write_text(text)
    for attempt in (lambda: lab.by_hand("id,label\nc0,pass\n"), lab.export):
        with pytest.raises(InputError, match=complaint):
            attempt()
    assert stored.read_text() == text
    report(lab.out)
    assert "its human labels cannot be read" in words_of(lab.out / "report.html")


def test_calibrate_reads_the_runs_sample_with_its_weights(lab, capsys):
    lab.by_hand("id,label\nc0,violation\n")
    with pytest.raises(InputError, match="no labels of a current random sample"):
        labels_to_calibrate(lab.out)
    lab.review(size=10)
    assert sum(row.weight for row in labels_to_calibrate(lab.out).rows) == pytest.approx(20)
    lab.review()
    capsys.readouterr()
    calibrate(lab.out, ["canary"], as_json=True, hosting={})
    found = json.loads(capsys.readouterr().out)
    assert (found["recall"], found["specificity"]) == (0.5, 14 / 16)
    with pytest.raises(InputError, match="name the run"):
        calibrate(lab.out / "human-labels.json", ["canary"], hosting={})
