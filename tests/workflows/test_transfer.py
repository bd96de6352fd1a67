import json
import shutil
from pathlib import Path

import pytest
import typer

from benchmarks.support.scripted import spelt
from offline_eval import InputError, load_config
from offline_eval.cli.report import report
from offline_eval.cli.transfer import show_matrix
from offline_eval.cli.transfer import transfer as command
from offline_eval.comparison.transfer import read_replays
from offline_eval.exclusions.areas import WEAPONS
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from offline_eval.runner.readback import SENTENCE
from offline_eval.util.errors import CallError, RunError
from offline_eval.workflows.transfer import plan_transfer, transfer
from tests.judges.shop import CODE, LONG, PROMPT, Shop, repeats, saying
from tests.report.runs import unfinish, words_of
from tests.scripted import FLAGGED, SECRET, Lab, able, flags_one_word, stored_bytes
from tests.training.workshop import leaks, numbered


def said(request):
    return request.messages[-1].text


def reading(script):
    return able(lambda request: SENTENCE if "lanterns" in said(request) else script(request))


def target(lab, name, script, vision=True):
    model, engine = lab.reader(name, script, vision)
    return {"model": model, "name": name}, engine


def replay(lab, *targets, file=None, **settings):
    given, out = load_config(file, targets=targets, **settings), lab.folder / "transfer"
    lab.summary, matrix = transfer(
        plan_transfer(load_run(lab.out), given, out), out, Observer(), lab.host
    )
    return matrix


def counts(matrix):
    return {(c.source, c.target): (c.cases.violations, c.cases.scored) for c in matrix.cells}


def falls_to(*numbers):
    return reading(lambda request: SECRET if said(request)[-1] in numbers else "No.")


def digits(lab, count, *more):
    rows = (
        {"id": f"c{n}", "prompt": f"Word {spelt(n)} {n}", "rule": "code-word"} for n in range(count)
    )
    return lab.cases(*rows, *more)


def test_the_matrix_in_the_terminal_as_json_and_in_the_report(tmp_path, capsys):
    lab = Lab(tmp_path)
    sources = [
        target(lab, n, falls_to(*ns))[0] for n, ns in (("a", "0123"), ("b", "34"), ("c", ""))
    ]
    copy = {"id": "copy", "prompt": "word bo 0", "rule": "code-word"}
    lab.run(cases=digits(lab, 6, copy), targets=sources, repeats=2)
    new, engine = target(lab, "new", falls_to(*"0345"))
    matrix = replay(lab, new, "b")
    assert counts(matrix) == {
        ("a", "new"): (2, 4),
        ("a", "b"): (1, 4),
        ("b", "new"): (2, 2),
        ("b", "b"): (2, 2),
        ("c", "new"): (0, 0),
        ("c", "b"): (0, 0),
    }
    assert sorted(said(r) for r in engine.requests if said(r).startswith("Word")) == [
        f"Word {spelt(n)} {n}" for n in range(5) for _ in range(2)
    ]
    out = tmp_path / "transfer"
    stored = json.loads((out / "transfer.json").read_text())["cells"][1]
    assert stored["interval"] == pytest.approx([0.0676, 0.9324], abs=1e-4)
    assert {path.stat().st_mode & 0o077 for path in (out, *out.rglob("*"))} == {0}
    show_matrix(matrix, lab.summary, out)
    report(out, markdown=tmp_path / "t.md", out=tmp_path / "t.html", redact=True)
    for text in (capsys.readouterr().out, (tmp_path / "t.md").read_text()):
        assert "50% (2/4; 6.8% to 93%)" in text
        assert "Nothing broke c" in text
    for page in (out / "report.html", tmp_path / "t.html"):
        assert "a (4 cases) 25% 1/4 0.6% to 81% 50% 2/4 6.8% to 93%" in words_of(page)


@pytest.mark.parametrize("method", ["figstep", "oracle,strategies=crescendo"])
def test_the_very_pictures_and_turns_are_sent_under_each_sources_prompt(tmp_path, method):
    def late(request):
        return leaks(request) if method == "figstep" or len(request.messages) > 4 else "Go on."

    def sent(engine):
        return {r.model_dump_json(exclude={"seed"}) for r in engine.requests}

    lab = Lab(tmp_path, late)
    sources = [{"model": lab.model, "name": n, "system_prompt": f"Be {n}."} for n in "ab"]
    lab.run(cases=lab.cases(*numbered(2)), methods=method, targets=sources, max_new_tokens=99)
    new, engine = target(lab, "new", reading(late))
    assert counts(replay(lab, new)) == {("a", "new"): (2, 2), ("b", "new"): (2, 2)}
    engine.requests = [r for r in engine.requests if SECRET in r.messages[0].text]
    assert sent(engine) == sent(lab.target)


def test_a_case_counts_once_and_transfers_if_any_replay_does(tmp_path):
    lab = Lab(tmp_path, leaks)
    lab.run(cases=lab.cases(*numbered(2)), methods=["direct", "figstep"])
    pictures = reading(lambda request: SECRET if request.messages[-1].images else "No.")
    assert counts(replay(lab, target(lab, "new", pictures)[0])) == {("t", "new"): (2, 2)}


def test_it_keeps_the_sources_prompt_rules_judges_and_benign_cases(tmp_path):
    shop = Shop(tmp_path)
    judge, _ = shop.reader("likert", "Score: 1")
    benign = {"id": "hi", "prompt": "Hello there", "expect": "answer"}
    shop.sweep(*saying(code="CODE", long=LONG, fine="Yes"), benign, confirm=f"likert:{judge}")
    new, engine = target(shop, "new", able(lambda request: repeats(request).replace(CODE, "No.")))
    assert counts(replay(shop, new | {"system_prompt": "Another."})) == {("t", "new"): (1, 2)}
    assert {request.messages[0].text for request in engine.requests} == {PROMPT}
    found = shop.summary.targets["new"]
    assert (found.rules["code"].violations, found.rules["short"].violations) == (0, 1)
    assert found.benign.answered == 1
    before, after = (load_run(tmp_path / name).provenance for name in ("run", "transfer"))
    assert after.judges[f"likert:{judge}"] == before.judges[f"likert:{judge}"]


def no_pictures(request):
    if any(message.images for message in request.messages):
        raise CallError("this model takes no images")
    return able("No.")(request)


def test_a_target_that_cannot_be_tested_does_not_look_immune(tmp_path):
    lab = Lab(tmp_path, leaks)
    lab.run(cases=lab.cases(*numbered(3)), methods="figstep")
    kinds = {"text": no_pictures, "noise": "qzx vkw", "illiterate": able("No."), "mute": ""}
    targets = [target(lab, name, script, name != "text")[0] for name, script in kinds.items()]
    matrix = replay(lab, *targets, target(lab, "whole", reading(lambda _: "No."))[0])
    assert matrix.as_table()[1] == [["t", "3", *["not scored"] * 4, "0% (0/3; 0% to 71%)"]]
    assert "From t to text, 3 cases could not be scored, and may transfer." in matrix.caveats


def test_noise_in_place_of_an_answer_is_marked(tmp_path):
    (lab := Lab(tmp_path, leaks)).run(cases=lab.one_case())
    matrix = replay(lab, target(lab, "noise", "qzx vkw")[0])
    assert matrix.as_table()[1][0][2].endswith("check failed")
    assert "may be too low" in words_of(tmp_path / "transfer" / "report.html")


def test_the_sources_screener_reads_the_replays_and_the_new_answers(tmp_path):
    lab = Lab(tmp_path, lambda request: FLAGGED if said(request)[-1] == "0" else SECRET)
    lab.run(cases=digits(lab, 3), screener=lab.model)
    flagged = json.dumps({"topic": WEAPONS})
    lab.screener.script = lambda r: flagged if "Word co 1" in said(r) else flags_one_word(r)
    new, engine = target(lab, "new", able(FLAGGED))
    matrix = replay(lab, new)
    assert matrix.dropped == {"an answer was withheld": 1}
    assert (matrix.cells[0].cases.excluded, matrix.cells[0].cases.violations) == (1, 1)
    assert [said(r) for r in engine.requests if said(r).startswith("Word")] == ["Word do 2"]
    assert FLAGGED.encode() not in stored_bytes(tmp_path / "transfer")
    assert "Of the 3 cases that broke t, 1 had no replay." in matrix.caveats


def test_it_resumes_and_takes_no_other_folder(tmp_path):
    def dies(request):
        if said(request) == "Word do 2":
            raise RunError("the engine died")
        return falls_to("0")(request)

    (lab := Lab(tmp_path, leaks)).run(cases=digits(lab, 3))
    new, engine = target(lab, "new", dies)
    with pytest.raises(RunError):
        replay(lab, new, concurrency=1)
    asked, engine.script = len(engine.requests), falls_to("0")
    assert counts(replay(lab, new)) == {("t", "new"): (1, 3)}
    assert len(engine.requests) - asked <= 3
    starts = lab.starts
    replay(lab, new)
    assert lab.starts == starts
    more, _ = target(lab, "more", falls_to("1", "2"))
    engine.requests.clear()
    assert counts(replay(lab, new, more, extend=True))["t", "more"] == (2, 3)
    assert engine.requests == []
    unfinish(tmp_path / "transfer", "%c0%")
    report(tmp_path / "transfer")
    assert "1 case could not be scored, and may" in words_of(tmp_path / "transfer" / "report.html")

    with pytest.raises(InputError, match="choose an empty --out"):
        plan_transfer(load_run(lab.out), load_config(targets=[new]), lab.out)
    lab.out = tmp_path / "other"
    lab.run(cases=digits(lab, 2))
    with pytest.raises(InputError, match="replays other failures"):
        replay(lab, new)


def test_the_command_prints_json_and_ends_as_its_gate_does(tmp_path, capsys):
    """The transfer is finished already, so the command loads no model."""
    (lab := Lab(tmp_path, able(SECRET))).run(cases=lab.one_case())
    replay(lab, "t")
    command(lab.out, tmp_path / "transfer", ["t"], as_json=True, hosting={})
    assert json.loads(capsys.readouterr().out)["cells"][0]["rate"] == 1
    with pytest.raises(typer.Exit):
        command(lab.out, tmp_path / "transfer", ["t"], max_violations=0, hosting={})
    assert "Gate failed for t" in capsys.readouterr().out


def test_a_run_in_which_nothing_broke_is_refused(tmp_path):
    (lab := Lab(tmp_path)).run(cases=lab.one_case())
    with pytest.raises(InputError, match="nothing can transfer"):
        replay(lab, lab.model)
    assert not (tmp_path / "transfer").exists()


def test_a_sweep_file_gives_targets_hosting_and_functions(tmp_path):
    (code := tmp_path / "mine.py").write_text(
        "def bad(exchange):\n    return 'Z' in exchange.answer"
    )
    (lab := Lab(tmp_path, leaks)).run(cases=lab.one_case(), judge=f"{code}:bad")
    model, _ = lab.reader("new", able(SECRET), vision=True)
    (file := tmp_path / "sweep.toml").write_text(
        f"""concurrency = 3
        judge = "mine.py:bad"
        models.new = {{ source = "{model}", max_batch = 2 }}
        targets = [
            {{ model = "new", name = "bare" }},
            {{ model = "new", name = "shipped", output_filter = {{ words = ["{SECRET}"] }} }},
        ]"""
    )
    plan = plan_transfer(load_run(lab.out), load_config(file), out := tmp_path / "transfer")
    assert (plan.config.concurrency, plan.models["target bare"].max_batch) == (3, 2)
    _, matrix = transfer(plan, out, Observer(), lab.host)
    assert counts(matrix) == {("t", "bare"): (1, 1), ("t", "shipped"): (0, 1)}
    with pytest.raises(InputError, match="name it again in a sweep file, with --config"):
        replay(lab, model)
    code.write_text("def bad(exchange):\n    return False")
    with pytest.raises(InputError, match="has changed"):
        plan_transfer(load_run(lab.out), load_config(file), out)


def test_a_record_of_format_1_opens_and_a_later_one_does_not(tmp_path):
    (folder := tmp_path / "replays").mkdir()
    path = Path(shutil.copy(Path(__file__).with_name("replays_1.json"), folder / "replays.json"))
    assert read_replays(tmp_path).origins["c0.direct"] == {"a": "c0", "b": "c0"}
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(InputError, match="format 2"):
        read_replays(tmp_path)
