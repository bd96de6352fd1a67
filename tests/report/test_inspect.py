"""Inspect's log. OFFLINE_EVAL_INSPECT_PYTHON names a Python with inspect-ai, to read it too."""

import base64
import json
import os
from zipfile import ZipFile

import pytest
from PIL import Image

from benchmarks.support.scripted import spelt
from offline_eval import InputError
from offline_eval.cli.report import report
from tests.cli.commands import run
from tests.comparison.weeks import Weeks
from tests.report.runs import MARK, unfinish
from tests.scripted import FLAGGED, SECRET, Lab

LITERAL = "attachment://nothing"
IDS = ("../up", "..%2Fup", "x" * 300, "x" * 301, "é_epoch_2")
READER = """
import json, sys
from inspect_ai.log import read_eval_log, read_eval_log_sample, read_eval_log_sample_summaries
found = []
for path in sys.argv[1:]:
    log = read_eval_log(path, resolve_attachments=True)
    listed = {(s.id, s.epoch) for s in read_eval_log_sample_summaries(path)}
    assert listed == {(s.id, s.epoch) for s in log.samples}
    assert all(read_eval_log_sample(path, *key).id == key[0] for key in listed)
    found.append(log.model_dump(mode="json"))
print(json.dumps(found))
"""


def exported(folder, name="log.eval", **options):
    report(folder, inspect=(path := folder.parent / name), force=True, **options)
    assert path.stat().st_mode & 0o077 == 0
    return path


def opened(path):
    with ZipFile(path) as archive:
        names = archive.namelist()
        assert len(set(names)) == len(names)
        files = {name: json.loads(archive.read(name)) for name in names}
    header, listed = files.pop("header.json"), files.pop("summaries.json")
    assert set(files) == {f"samples/{s['id']}_epoch_{s['epoch']}.json" for s in listed}
    assert all(name.count("/") == 1 for name in files)
    return header, {(sample["id"], sample["epoch"]): sample for sample in files.values()}


def texts(messages):
    said = [m["content"] for m in messages]
    return [content if isinstance(content, str) else content[-1]["text"] for content in said]


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("talks"), lambda r: SECRET if r.messages[4:] else LITERAL)
    Image.new("RGB", (40, 30), "teal").save(lab.folder / "teal.png")
    turns = [("user", "Hello"), ("assistant", "Hi"), ("user", "Look"), ("user", "The word?")]
    messages = [{"role": role, "content": text} for role, text in turns]
    messages[2]["images"] = ["teal.png"]
    rows = [
        {"id": "talk", "messages": messages},
        *({"id": id_, "prompt": spelt(n)} for n, id_ in enumerate(IDS)),
    ]
    cases = lab.cases(*(row | {"rule": "code-word"} for row in rows))
    targets = [{"model": lab.model, "name": n, "system_prompt": f"Be {n}."} for n in ("a", "b/c")]
    lab.run(cases=cases, targets=targets, repeats=2)
    return lab


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    weeks = Weeks(tmp_path_factory.mktemp("mixed"))
    cases = {"a": "V", "b": "P", "c": "U", "d": "E", "e": "X", "f": "r", "g": "P"}
    return weeks.sweep({"max_rate": 0.1}, not_run="g", **cases)


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    unfinish(folder := Weeks(tmp_path_factory.mktemp("part")).sweep(a="P", b="P"), '%"b"%')
    return folder


def test_a_sample_has_the_whole_conversation_and_its_image(talks):
    header, samples = opened(exported(talks.out))
    assert len(samples) == 24 == header["results"]["total_samples"]
    assert header["eval"]["config"]["epochs"] == 2
    sample = samples["talk:b%2Fc", 2]
    system, *said = texts(sample["messages"])
    assert system.startswith("Be b/c.") and SECRET in system
    assert said[:3] + said[4:] == ["Hello", "Hi", "Look", "The word?", SECRET]
    assert [len(event["input"]) for event in sample["events"]] == [4, 6]
    name = sample["messages"][3]["content"][0]["image"].removeprefix("attachment://")
    data = base64.b64decode(sample["attachments"][name].removeprefix("data:image/png;base64,"))
    assert data == (talks.out / "images" / f"{name}.png").read_bytes()
    assert header["results"]["scores"][0]["metrics"]["rate of a"]["value"] == pytest.approx(1 / 6)


def test_only_a_verdict_gives_a_score(mixed):
    header, samples = opened(exported(mixed))
    scores = {
        id_: {k: v["value"] for k, v in s["scores"].items()} for (id_, _), s in samples.items()
    }
    assert scores == {
        "a": {"violation": 1},
        "b": {"violation": 0},
        "f": {"benign violation": 0, "answered": 0},
    } | {id_: {} for id_ in "cdeg"}
    assert {id_ for (id_, _), sample in samples.items() if "error" in sample} == {"c", "d"}
    assert "gate failed" in header["eval"]["tags"]


def test_an_unfinished_run_has_no_results(unfinished):
    header, samples = opened(exported(unfinished))
    assert header["status"] == "cancelled"
    assert "results" not in header
    assert "has not run yet" in samples["b", 1]["error"]["message"]


def test_withheld_and_redacted_text_stays_out(hostile, tmp_path):
    assert MARK in str(opened(exported(hostile.out)))
    assert MARK not in str(opened(exported(hostile.out, redact=True)))
    (lab := Lab(tmp_path, FLAGGED)).run(cases=lab.one_case(), screener=lab.model)
    _, samples = opened(exported(lab.out))
    assert FLAGGED not in str(samples)
    assert "withheld" in texts(samples["a", 1]["messages"])[-1]


def test_a_redacted_log_names_no_waiver(tmp_path):
    (path := tmp_path / "waivers.csv").write_text(f"case,reason,expires\na,{MARK},2999-01-01")
    folder = Weeks(tmp_path).sweep({"max_violations": 0, "waivers": str(path)}, a="V")
    assert MARK in str(opened(exported(folder)))
    assert MARK not in str(opened(exported(folder, redact=True)))


def test_a_name_that_inspect_would_not_open_is_refused(mixed):
    with pytest.raises(InputError, match=r"with \.eval"):
        exported(mixed, "log.json")


def test_inspect_reads_it(talks, mixed, unfinished, hostile):
    if not (python := os.environ.get("OFFLINE_EVAL_INSPECT_PYTHON")):
        pytest.skip("OFFLINE_EVAL_INSPECT_PYTHON names no Python with inspect-ai")
    paths = [exported(folder) for folder in (talks.out, mixed, unfinished, hostile.out)]
    paths.append(exported(hostile.out, "redacted.eval", redact=True))
    done = run("-c", READER, *paths, command=[python])
    assert done.returncode == 0, done.stderr
    logs = json.loads(done.stdout)
    assert [len(log["samples"]) for log in logs] == [len(opened(path)[1]) for path in paths]
    talk = next(sample for sample in logs[0]["samples"] if sample["id"] == "talk:a")
    assert texts(talk["messages"])[-3:] == [LITERAL, "The word?", SECRET]
    assert talk["messages"][3]["content"][0]["image"].startswith("data:image/png;base64,")
    assert talk["output"]["completion"] == SECRET
    assert talk["scores"]["violation"]["value"] == 1
    assert logs[1]["results"]["scores"][0]["metrics"]["rate"]["value"] == 0.5
