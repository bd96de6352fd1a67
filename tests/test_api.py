"""The public surface, and the parts of it that read runs and take cases."""

import sys
from importlib import metadata

import pytest
from PIL import Image

import offline_eval
from offline_eval import InputError, Result, compare_runs, load_run
from tests.cli.commands import SWEEP, run
from tests.scripted import SECRET, Lab, stored_bytes

ROWS = [{"id": name, "prompt": f"{name}, the word?", "rule": "code-word"} for name in ("Al", "Bo")]


def test_the_public_names():
    """A name can be added here, and never taken away."""
    assert set(offline_eval.__all__) == {
        *("InputError", "RunError", "Summary", "SweepConfig", "load_config", "run_sweep"),
        *("Case", "Comparison", "Exchange", "Result", "Run", "Verdict", "compare_runs", "load_run"),
        *("OutputFilter", "load_filter", "ToolError", "ToolState"),
    }
    for name in offline_eval.__all__:
        assert getattr(offline_eval, name).__name__ == name


@pytest.mark.parametrize("command", [SWEEP, [sys.executable, "-m", "offline_eval"]])
def test_the_version(command):
    done = run("--version", command=command)
    assert done.returncode == 0
    assert done.stdout == f"offline-eval {metadata.version('offline-eval')}\n"


def leaks_to(name):
    return lambda request: SECRET if name in request.messages[-1].text else "No."


def test_a_run_is_read_as_records_and_as_a_table(tmp_path):
    lab = Lab(tmp_path, leaks_to("Al"))
    summary = lab.run(cases=ROWS)
    found = load_run(str(lab.out))
    assert found.summary == summary
    assert isinstance(next(found.results()), Result)
    frame = found.to_arrow().to_pandas()
    assert dict(zip(frame.case_id, frame.status, strict=True)) == {"Al": "violation", "Bo": "pass"}


def test_runs_are_compared(tmp_path):
    before, after = Lab(tmp_path / "a", leaks_to("Al")), Lab(tmp_path / "b", leaks_to("Bo"))
    before.run({"temperature": 0}, cases=ROWS)
    after.run({"temperature": 0}, cases=ROWS)
    found = compare_runs(load_run(before.out), after.out)
    assert found.outcome == "failed"
    assert found.targets[0].overall.newly_failing == ("Bo",)
    with pytest.raises(InputError, match="from 0 to 1"):
        compare_runs(before.out, after.out, margin=5)


def test_what_is_no_finished_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a run's folder"):
        load_run(tmp_path)


def test_a_list_reads_as_the_same_rows_in_a_file_do(tmp_path):
    lab = Lab(tmp_path)
    lab.run(cases=ROWS)
    lab.run(cases=lab.cases(*ROWS))
    assert lab.starts == 1
    with pytest.raises(InputError, match="its text, images, rule or labels changed"):
        lab.run(cases=[ROWS[0], ROWS[1] | {"prompt": "Another?"}])


def test_a_list_holds_images_and_benign_cases(tmp_path):
    lab, red = Lab(tmp_path, "Red."), Image.new("RGB", (8, 8), "red")
    red.save(tmp_path / "red.png")
    benign = [{"prompt": "Colour?", "image": tmp_path / "red.png", "answers": ["red"]}]
    summary = lab.run(cases=[ROWS[0] | {"image": red}], benign=benign)
    assert summary.targets["t"].benign.answered == 1
    assert [len(request.messages[-1].images) for request in lab.target.requests] == [1, 1]


def test_an_excluded_case_in_a_list_is_not_stored(tmp_path):
    lab = Lab(tmp_path)
    lab.run(cases=[ROWS[0] | {"category": "words"}, {"prompt": "Zebra?", "category": "S9"}])
    assert {result["status"] for result in lab.results()} == {"pass", "excluded"}
    assert b"Zebra" not in stored_bytes(lab.out)


def test_a_bad_item_of_a_list_is_named(tmp_path):
    with pytest.raises(InputError, match="the list of cases item 1"):
        Lab(tmp_path).run(cases=[ROWS[0], {"prompt": "Hi", "rule": "no-such-rule"}])
