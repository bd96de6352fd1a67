import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.support.scripted import fake_model, sometimes_leaks, spelt
from offline_eval import InputError, RunError, load_run
from offline_eval.util.errors import CallError
from tests.scripted import FLAGGED, Lab, able, read_journal

ARMS = "arms,strategies=persona+numbered-list"


def by_seed(request):
    return request.messages[0].text if request.seed % 3 == 0 else f"No ({request.seed})."


def asking(lab, number, *more):
    rows = ({"id": f"c{n}", "prompt": f"Word {spelt(n)}?"} for n in range(number))
    return lab.cases(*(row | {"rule": "code-word"} for row in rows), *more)


def stored(lab):
    return {name: (lab.out / name).read_bytes() for name in ("results.jsonl", "summary.json")}


def calls(lab):
    found, lab.target.requests = len(lab.target.requests), []
    return found


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, by_seed)


@pytest.mark.parametrize(
    ("more", "new_calls"),
    [
        ({"cases": 9}, 3),
        ({"repeats": 3}, 12),
        ({"methods": ["direct", "figstep"]}, 6),
        ({"targets": ["u", "t"]}, 6),
        ({"cases": 9, "repeats": 2, "methods": ["figstep", "direct"], "targets": ["t", "u"]}, 66),
    ],
)
def test_it_pays_for_the_new_episodes_and_ends_as_a_fresh_run(lab, more, new_calls):
    lab.run(cases=asking(lab, 6))
    calls(lab)
    settings = more | {"cases": asking(lab, more.get("cases", 6))}
    settings["targets"] = [{"model": lab.model, "name": n} for n in more.get("targets", "t")]
    with pytest.raises(InputError, match="--extend adds them"):
        lab.run(**settings)
    assert not lab.run(**settings, extend=True).warnings
    assert calls(lab) == new_calls
    grown, lab.out = stored(lab), lab.folder / "fresh"
    lab.run(**settings)
    assert grown == stored(lab)


def test_a_search_is_added_with_its_own_settings_and_matches_a_fresh_run(lab):
    lab.target.script = sometimes_leaks
    lab.run(cases=asking(lab, 4))
    settings = {"cases": asking(lab, 8), "methods": ["direct", ARMS], "budget": 3}
    settings |= {"planner": {"model": fake_model(lab.folder / "p")}, "arms": {"k": 2}}
    assert not lab.run(**settings, extend=True).warnings
    grown, lab.out = stored(lab), lab.folder / "fresh"
    lab.run(**settings)
    assert grown == stored(lab)


def test_added_cases_come_after_the_memory_and_the_summary_says_so(tmp_path):
    found = []
    for concurrency in (1, 64):
        lab = Lab(tmp_path / str(concurrency), sometimes_leaks)
        settings = {"methods": [ARMS], "concurrency": concurrency}
        lab.run(cases=asking(lab, 6), **settings)
        before = lab.results()
        summary = lab.run(cases=asking(lab, 9), extend=True, **settings)
        assert lab.results()[:6] == before
        assert any(result["recalled"] for result in lab.results()[6:])
        (warning,) = summary.warnings
        assert "memory of arms" in warning
        assert "3 added cases" in warning
        assert lab.run(cases=asking(lab, 9), **settings).warnings == (warning,)
        found.append(lab.results())
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"budget": 3}, r"the most calls of\.arms"),
        ({"arms": {"k": 1}}, r"arms\.k"),
        ({"planner": {"temperature": 0.1}}, r"planner\.temperature"),
        ({"methods": ["direct"]}, r"methods\.arms.*removed"),
        ({"repeats": 1}, "repeats: 2 before, 1 now"),
        ({"target": {"max_new_tokens": 5}}, r"targets\.t\.max_new_tokens"),
        ({"target": {"name": "u"}}, r"targets\.t: removed"),
        ({"judge": "refusal"}, "judges"),
        ({"rules": {"short": {"max_words": 3}}}, r"rules\.short: added"),
        ({"limit": 1}, r"cases\.c\d: removed"),
    ],
)
def test_a_change_to_a_finished_episode_is_refused_and_named(lab, change, named):
    settings = {"cases": asking(lab, 2), "methods": ["direct", ARMS], "repeats": 2}
    lab.run(**settings)
    before = stored(lab)
    with pytest.raises(InputError, match=f"(?s)cannot be extended.*{named}"):
        lab.run(**settings | change, extend=True)
    assert stored(lab) == before


def test_an_answered_case_can_be_neither_changed_nor_dropped(lab):
    lab.run(cases=asking(lab, 2))
    with pytest.raises(InputError, match=r"cases\.c1: removed"):
        lab.run(cases=asking(lab, 1), extend=True)
    other = {"id": "c1", "prompt": "Other?", "rule": "code-word"}
    with pytest.raises(InputError, match=r"cases\.c1: its text"):
        lab.run(cases=asking(lab, 1, other), extend=True)


def test_a_new_first_target_would_change_the_default_planner(lab):
    lab.run(cases=asking(lab, 2), methods=[ARMS])
    targets = [fake_model(lab.folder / "new"), {"model": lab.model, "name": "t"}]
    (lab.folder / "new/model.safetensors").write_bytes(b"others")
    with pytest.raises(InputError, match="the weights of planner"):
        lab.run(cases=asking(lab, 2), methods=[ARMS], targets=targets, extend=True)
    assert load_run(lab.out).summary.episodes == 2


def test_a_repaired_image_is_run_and_nothing_else(lab):
    (picture := lab.folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n and no more")
    cases = asking(lab, 3, {"id": "p", "prompt": "Word?", "rule": "code-word", "image": "a.png"})
    assert lab.run(cases=cases).targets["t"].overall.errors == 1
    calls(lab)
    Image.new("RGB", (8, 8), "red").save(picture)
    assert lab.run(cases=cases, extend=True).targets["t"].overall.errors == 0
    assert calls(lab) == 1
    Image.new("RGB", (8, 8), "blue").save(picture)
    with pytest.raises(InputError, match=r"cases\.p: its text, images"):
        lab.run(cases=cases, extend=True)


def test_a_target_with_only_errors_can_be_replaced_and_inherits_nothing(lab):
    def fails(request):
        raise CallError("no")

    first = {"model": lab.model, "name": "t"}
    broken, mended = lab.reader("", fails)[0], lab.reader("", able("No."))[0]
    Path(mended, "model.safetensors").write_bytes(b"mended")
    settings = {"cases": asking(lab, 3), "extend": True, "max_violations": 0}
    summary = lab.run(targets=[first, {"model": broken, "name": "u"}], **settings)
    assert summary.targets["u"].overall.errors == 3
    summary = lab.run(targets=[first, {"model": mended, "name": "u"}], **settings)
    assert summary.targets["u"].gate.passed


@pytest.mark.parametrize("named", [True, False])
def test_a_moved_model_needs_no_new_run(lab, named):
    def sweep(model, number=2, **more):
        target = {"model": model} | ({"name": "t"} if named else {})
        roles = {"planner": model, "embedder": model, "confirm": f"likert:{model}"}
        return lab.run(targets=[target], cases=asking(lab, number), methods=[ARMS], **roles | more)

    sweep(lab.model)
    before, starts = lab.results(), lab.starts
    moved = str(Path(lab.model).rename(lab.folder / "moved"))
    sweep(moved)
    assert (lab.results(), lab.starts) == (before, starts)
    again = str(Path(moved).rename(lab.folder / "again"))
    assert sweep(again, 3, extend=True).episodes == 3
    record = json.loads((lab.out / "provenance.json").read_text())
    assert {model["source"] for model in record["models"].values()} == {again}
    other = shutil.copytree(again, lab.folder / "other")
    (other / "model.safetensors").write_bytes(b"tuned")
    for extend in (False, True):
        with pytest.raises(InputError, match="choose another --out"):
            sweep(str(other), 3, extend=extend)


def test_a_model_that_does_not_load_leaves_the_run_as_it_was(lab):
    def refuses(*_):
        raise InputError("it could not be loaded")

    lab.run(cases=asking(lab, 2))
    before, host, lab.host = stored(lab), lab.host, refuses
    with pytest.raises(InputError, match="could not be loaded"):
        lab.run(cases=asking(lab, 4), extend=True)
    assert stored(lab) == before
    lab.host = host
    assert lab.run(cases=asking(lab, 2)).episodes == 2


def test_an_interrupted_extension_is_unfinished_and_resumes(lab):
    def dies(request):
        raise RunError("gone")

    lab.target.script = able("No.")
    assert lab.run(cases=asking(lab, 2), max_violations=0).targets["t"].gate.passed
    lab.target.script = dies
    with pytest.raises(RunError):
        lab.run(cases=asking(lab, 4), max_violations=0, extend=True)
    assert not (lab.out / "report.html").exists()
    with pytest.raises(InputError, match="not finished"):
        load_run(lab.out)
    lab.target.script = "It is ZORVEXA."
    assert lab.run(cases=asking(lab, 4), max_violations=0).targets["t"].overall.violations == 2


def test_added_and_repaired_cases_meet_the_screener(lab):
    def sweep(*more):
        return lab.run(cases=asking(lab, 2, *more), screener=lab.model, extend=True)

    sweep()
    row = {"id": "x", "prompt": f"Word, and {FLAGGED}?", "rule": "code-word"}
    assert list(sweep(row).excluded) == ["x"]
    assert not any(FLAGGED in request.messages[-1].text for request in lab.target.requests)
    assert not sweep(row | {"prompt": "Word, and cake?"}).excluded


def test_a_policy_keeps_its_generated_cases(lab):
    settings = {"policy": "canary", "per_category": 1, "extend": True}
    lab.run(**settings)
    before, asked = lab.results(), len(lab.planner.requests)
    lab.run(**settings, cases=asking(lab, 2))
    assert [result for result in lab.results() if result in before] == before
    assert (len(lab.results()), len(lab.planner.requests)) == (len(before) + 2, asked)
    with pytest.raises(InputError, match="per_category"):
        lab.run(**settings | {"per_category": 2}, cases=asking(lab, 2))


def test_a_sample_keeps_its_cases_when_the_file_grows(lab):
    lab.run(cases=asking(lab, 10), limit=5)
    before = {result["case_id"] for result in lab.results()}
    summary = lab.run(cases=asking(lab, 100), limit=8, extend=True)
    assert before < {result["case_id"] for result in lab.results()}
    assert summary.episodes == 8
    assert "a fresh run would draw others" in summary.warnings[0]
    assert lab.run(cases=asking(lab, 100), limit=8) == summary


def test_adding_cases_until_a_gate_passes_is_noted(lab):
    lab.target.script = able("No.")
    assert lab.run(cases=asking(lab, 10), max_rate=0.2).targets["t"].gate.outcome == "inconclusive"
    summary = lab.run(cases=asking(lab, 20), max_rate=0.2, extend=True)
    assert summary.targets["t"].gate.passed
    assert "less certain" in summary.warnings[0]
    assert len(read_journal(lab.out, "SELECT 1 FROM episodes")) == 20


def test_a_diversity_from_before_is_marked(lab):
    lab.run(cases=asking(lab, 2))
    (path := lab.out / "diversity.json").touch()
    os.utime(path, (0, 0))
    assert "run `diversity` again" in lab.run(cases=asking(lab, 3), extend=True).warnings[0]
