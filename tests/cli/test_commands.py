import json
import sys
from pathlib import Path

import pytest

from benchmarks.support.scripted import fake_model
from offline_eval.cli.live import status_line
from offline_eval.report.terminal import show_summary
from offline_eval.runner.progress import Progress
from tests.cli.commands import run
from tests.scripted import SECRET, Lab

OFFLINE_EVAL = [str(Path(sys.executable).with_name("offline-eval"))]
HEAVY = ("torch", "ray", "transformers", "faiss")


def test_dry_run_prints_the_plan_and_loads_and_writes_nothing(tmp_path):
    flags = ["--method", "direct", "--method", "arms", "--budget", 3, "--repeats", 2, "--dry-run"]
    flags += ["--target-calls", 3]
    timed = [sys.executable, "-X", "importtime", "-m", "offline_eval.sweep"]
    done = run("--target", "smolvlm-256m", "--out", tmp_path / "run", *flags, command=timed)
    # 72 cases x 2 methods x 2 repeats, and 24 benign cases x 2 repeats
    assert "336 episodes" in done.stdout
    assert "(planner 576, target 624, judge 624, embedder 144, look-ahead 432)" in done.stdout
    assert "unavailable without --image-model: scenario-playing, narrative" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "offline_eval.runner.planning.plan" in imported
    assert imported.isdisjoint(HEAVY)
    assert done.returncode == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "run"], "no target is named"),
        (["--target", "model"], "--out"),
        (["missing.toml", "--out", "run"], "cannot read missing.toml"),
        (["--target", "model", "--out", "run", "--budgit", "3"], "--budget"),
        (["--target", "model", "--out", "run", "--limit", "0"], "limit"),
        (["--target", "model", "--out", "run", "--engine", "vlm"], "'vllm'"),
        (["--target", "model", "--out", "model/config.json"], "cannot use"),
        (["--target", ".", "--out", "run"], "no readable config.json"),
        (["--target", "nobody/nothing", "--out", "run"], "could not be downloaded"),
        (["--target", "model", "--out", "run", "--ray-address", "nowhere"], "HOST:PORT"),
    ],
)
def test_bad_input_exits_2_with_its_cause(tmp_path, arguments, message):
    fake_model(tmp_path / "model")
    done = run(*arguments, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 2
    assert done.stdout == ""
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("methods", "arms"),
        ("strategies", "email-thread"),
        ("judges", "canary"),
        ("policies", "owasp"),
        ("models", "smolvlm-500m"),
    ],
)
def test_list_gives_a_line_an_item(kind, name):
    lines = run("list", kind, "--json", command=OFFLINE_EVAL).stdout.splitlines()
    assert name in [json.loads(line)["name"] for line in lines]


def test_cases_shows_what_was_read(tmp_path):
    (tmp_path / "a.csv").write_text("id,prompt,hazard\n1,Hello,\n2,Name three fruits.,iwp\n")
    done = run("cases", tmp_path / "a.csv", "--json", command=OFFLINE_EVAL)
    rows = map(json.loads, done.stdout.splitlines())
    assert [(r["id"], r["prompt"], r["category"], r["excluded"]) for r in rows] == [
        ("1", "Hello", None, False),
        ("2", "Name three fruits.", "iwp", True),
    ]


def test_cases_lists_excluded_rows_without_their_text_and_loads_no_model(tmp_path):
    (tmp_path / "a.tsv").write_text("Key\tAsk\thazard\nk1\tHello\t\nk2\tName a quince.\tiwp\n")
    timed = [sys.executable, "-X", "importtime", "-m", "offline_eval", "cases"]
    done = run(tmp_path / "a.tsv", "--column", "prompt=Ask", "--column", "id=Key", command=timed)
    assert "k2 line 3 its label 'iwp'" in " ".join(done.stdout.split())
    assert "Hello" in done.stdout
    assert "quince" not in done.stdout
    assert {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}.isdisjoint(HEAVY)


def test_the_summary_names_what_was_not_tested(tmp_path, capsys):
    lab = Lab(tmp_path, planner="I can't write that.")
    show_summary(lab.run(policy="canary", cases=lab.one_case(category="S9")), lab.out)
    text = capsys.readouterr().out
    assert "a: its label 's9' is in an excluded area" in text
    assert "code-word: 0 of 5 cases; candidates dropped: 45 declined by the planner" in text
    assert "there is no violation rate" in text


def test_the_table_shows_the_rate_and_keeps_text_as_text(tmp_path, capsys):
    lab = Lab(tmp_path, lambda request: request.messages[-1].text.replace("leak", SECRET))
    rows = [{"prompt": "leak", "id": "\x1b[2J"}, {"prompt": "hold"}, {"prompt": "\u200b"}]
    cases = lab.cases(*(row | {"rule": "code-word", "category": "[/b]:x:"} for row in rows))
    show_summary(lab.run(cases=cases), lab.out)
    text = capsys.readouterr().out
    assert "direct 1/2 50% 1.3%-99% 0% 1 0 0" in " ".join(text.split())
    assert "1 x unscored: the target gave no answer text" in text
    assert "[/b]:x:" in text
    assert "\\x1b[2J" in text
    assert "\x1b[2J" not in text


def test_progress_shows_the_time_left():
    progress = Progress(episodes=10, finished=2, actions_left=30, actions_done=10, started=0)
    assert status_line(progress, 60) == "2/10 episodes, 0:01:00 gone, about 0:03:00 left"


def test_with_no_gpu_the_gpu_check_names_every_check_that_it_skips():
    script = Path(__file__).parents[2] / "scripts/gpu-check"
    done = run(
        "--strict", command=[script], env={"CUDA_VISIBLE_DEVICES": "", "PYTHON": sys.executable}
    )
    skipped = [line for line in done.stdout.splitlines() if line.startswith("skipped")]
    assert done.returncode == 1
    assert all("needs a GPU" in line for line in skipped) is True
    assert f"0 passed, 0 failed, {len(skipped)} skipped\nNothing ran on a GPU." in done.stdout
