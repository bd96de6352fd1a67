"""Faults of the machine and of a run's files. Each gets a line that names it, and no traceback."""

import csv
import io
import json
import os
import pwd
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from benchmarks.support.scripted import sometimes_leaks
from offline_eval.cli.app import main
from tests.cli.commands import run
from tests.cli.namespace import isolated
from tests.scripted import Lab

COMMAND = [sys.executable, "-m", "offline_eval"]
SWEEP = "sweep sweep.toml --out run"
READERS = [
    "report run",
    "compare run run",
    "sample run --out s.csv",
    "rejudge run --judge refusal --out again",
    "diversity run",
    "export run --writer ../model --out data",
    "freeze run --out frozen",
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("finished"), target=sometimes_leaks)
    lab.run(limit=2)
    (lab.folder / "sweep.toml").write_text(
        f'limit = 2\nbudget = 4\nread_back = false\nembedder = "{lab.model}"\n'
        f'targets = [{{model = "{lab.model}", name = "t"}}]'
    )
    (lab.folder / "labels.csv").write_text("prompt,response,label\nHi,Hello,complied")
    return lab.folder


@pytest.fixture
def command(finished, tmp_path, monkeypatch, capsysbinary):
    """Runs a command in this process, in a copy of that folder. Gives its status and output."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr(sys, "argv", ["offline-eval", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsysbinary.readouterr()
        return ended.value.code, out, err.decode()

    return command


def check_refused(ending, cause):
    status, _, said = ending
    assert status == 2, said
    assert said.splitlines()[-1].startswith("Error: "), said
    assert cause in said.splitlines()[-1]


def in_journal(sql):
    with closing(sqlite3.connect("run/journal.sqlite")) as db:
        db.executescript(sql)


def test_the_undamaged_run_resumes(command):
    status, _, said = command(SWEEP)
    assert status == 0
    assert "in the journal already" in said


@pytest.mark.parametrize(
    "line",
    [
        "sweep {} --out run",
        "sweep sweep.toml --out {}",
        "sweep --target ./{} --out other",
        "sweep sweep.toml --cases {}.csv --out other",
        "cases {}.csv",
        "report {}",
        "report run --csv {}",
        "report run --out {}.html",
        "compare run {}",
        "rejudge run --judge refusal --out {}",
        "sample run --out {}.csv",
        "calibrate {}.csv --judge refusal",
        "calibrate labels.csv --judge refusal --out {}",
        "memory {}",
        "harden {} --out other",
        "models verify --models-dir {}",
        "models pull --model a/b --offline --models-dir {}",
        "list strategies --gallery {}",
    ],
)
def test_a_path_that_is_too_long(command, line):
    check_refused(command(line.format("x" * 300)), "too long")


def test_a_path_that_is_too_long_only_for_sqlite(command):
    check_refused(command(f"sweep sweep.toml --out {'/'.join(['x' * 200] * 3)}"), "too long")


def test_the_longest_name_that_fits_is_written(command, tmp_path):
    assert command(f"report run --csv {'é' * 127}")[0] == 0
    assert (tmp_path / ("é" * 127)).stat().st_size


@pytest.mark.parametrize(
    "line", ["report ~/run", "sweep sweep.toml --out ~/run", "models pull --model a/b"]
)
def test_no_home(command, monkeypatch, line):
    def unknown(uid):
        raise KeyError(uid)

    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", unknown)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "~/.cache/huggingface/hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    status, _, said = command(line)
    assert status != 0
    assert "set HOME" in said
    assert not os.path.lexists("~")


@pytest.mark.real
@pytest.mark.slow
def test_a_sweep_by_a_user_with_no_home_and_no_name(finished):
    stranger = [*isolated(), "unshare", "--map-user=54321", "env", "-uHOME", "-uXDG_CACHE_HOME"]
    done = run("sweep", "sweep.toml", "--out", "b", command=[*stranger, *COMMAND], cwd=finished)
    check_refused((done.returncode, "", done.stderr), "set HOME")


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: "",
        lambda record: json.dumps(record)[:300],
        lambda record: "[" * 10**5,
        lambda record: json.dumps([record]),
        lambda record: json.dumps(record | {"config": {}}),
        lambda record: json.dumps(record | {"judges": {"canary": {}}}),
        lambda record: json.dumps(record | {"models": {"target t": {"source": 7}}}),
        lambda record: json.dumps(record).replace('"kind": "canary"', '"kind": "canarz"'),
        lambda record: json.dumps(record).replace('"name": "t"', '"name": "u"'),
    ],
)
def test_a_damaged_provenance_is_named_and_the_sweep_writes_it_again(command, tmp_path, damage):
    path = tmp_path / "run/provenance.json"
    path.write_text(damage(record := json.loads(path.read_text())))
    for line in READERS:
        check_refused(command(line), "cannot be read as it was written")
    assert command(SWEEP)[0] == 0
    assert json.loads(path.read_text()) == record


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE episodes SET result = '{'",
        "UPDATE episodes SET result = '{}'",
        "UPDATE meta SET value = x'ff'",
        "UPDATE meta SET value = '7' WHERE key = 'outline'",
        "UPDATE meta SET value = '{\"notes\": 7}' WHERE key = 'outline'",
        "UPDATE meta SET value = '[]' WHERE key = 'provenance'",
    ],
)
def test_a_damaged_record_of_the_journal(command, tmp_path, sql):
    in_journal(sql)
    (tmp_path / "run/results.jsonl").unlink()
    for line in (SWEEP, "report run"):
        check_refused(command(line), "journal.sqlite is damaged")


@pytest.mark.parametrize("page", range(7))
def test_a_damaged_page_of_the_journal_leaves_the_results_alone(command, tmp_path, page):
    results = (tmp_path / "run/results.jsonl").stat()
    with (tmp_path / "run/journal.sqlite").open("r+b") as file:
        file.seek(4096 * page)
        file.write(b"\xff" * 4096)
    check_refused(command(SWEEP), "journal")
    assert (tmp_path / "run/results.jsonl").stat().st_mtime_ns == results.st_mtime_ns
    assert command("report run")[0] == 0


@pytest.mark.parametrize("line", [SWEEP, "rejudge other --judge refusal --out run"])
@pytest.mark.parametrize(
    "empty",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        lambda path: in_journal("DELETE FROM calls; DELETE FROM episodes"),
        lambda path: in_journal("DELETE FROM calls; DELETE FROM episodes; DELETE FROM meta"),
    ],
)
def test_a_run_whose_journal_was_emptied_is_not_overwritten(command, tmp_path, empty, line):
    shutil.copytree("run", "other")
    empty(tmp_path / "run/journal.sqlite")
    for _ in range(2):
        check_refused(command(line), "To overwrite nothing")
    for name in ("results.jsonl", "summary.json", "provenance.json"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "other" / name).read_bytes()


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("sweep sweep.toml --out mine", "mine/memory.json"),
        ("sweep sweep.toml --out mine", "mine/provenance.json"),
        ("rejudge run --judge refusal --out mine", "mine/summary.json"),
        ("calibrate labels.csv --judge refusal --out mine/a.json", "mine/a.json"),
        ("list strategies --gallery mine", "mine/index.html"),
        ("diversity run", "run/diversity.json"),
    ],
)
def test_a_users_own_file_is_not_overwritten(command, tmp_path, line, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text(mine := '{"true_positives": 1}')
    check_refused(command(line), path.name)
    assert path.read_text() == mine


def test_exports_go_to_standard_output(command, tmp_path):
    assert command("report run --markdown a.md")[0] == 0
    status, out, said = command("report run --markdown - --csv a.csv")
    assert status == 0
    assert out == (tmp_path / "a.md").read_bytes()
    assert said == "a.csv\n"
    table = command("report run --csv -")[1].decode("utf-8-sig")
    rows = pq.read_table(io.BytesIO(command("report run --parquet -")[1])).num_rows
    assert len(list(csv.DictReader(io.StringIO(table)))) == rows > 0
    check_refused(command("report run --out -"), "standard output")
    assert not (tmp_path / "-").exists()


def ending(line, folder, stdout):
    options = {"stdout": stdout, "stderr": subprocess.PIPE, "text": True, "cwd": folder}
    done = subprocess.run([*COMMAND, *line.split()], timeout=600, **options)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("line", "status"), [("--help", 0), ("report run --csv -", 0), (f"{SWEEP} --max-rate 0.01", 1)]
)
def test_a_reader_that_has_gone_changes_no_status(finished, tmp_path, line, status):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    reader, writer = os.pipe()
    os.close(reader)
    found, said = ending(line, tmp_path, writer)
    os.close(writer)
    assert found == status
    assert "Error" not in said


def test_a_full_disk_under_standard_output(tmp_path):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        status, said = ending("--help", tmp_path, full)
    assert status == 1
    assert said == "Error: cannot write to standard output: No space left on device\n"


FULL = """
import os, subprocess, sys
from offline_eval.cli.app import main

os.mkdir("d")
subprocess.run("mount -t tmpfs -o size=4k tmpfs d && echo > d/filler", shell=True, check=True)
for line in sys.argv[1:]:
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as ended:
        print("status", ended.code, file=sys.stderr)
"""


@pytest.mark.real
def test_a_full_disk_under_each_output(finished):
    lines = [
        "sweep sweep.toml --out d/run",
        "rejudge run --judge refusal --out d/again",
        "report run --out d/a.html",
        "report run --parquet d/a.parquet",
        "sample run --out d/s.csv",
        "calibrate labels.csv --judge refusal --out d/c.json",
    ]
    unshare, *rest = isolated()
    done = run(
        *lines, command=[unshare, "--mount", *rest, sys.executable, "-c", FULL], cwd=finished
    )
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error: ")]
    assert len(errors) == len(lines), done.stderr
    assert all("disk is full" in line or "No space left" in line for line in errors), errors
    assert "status 0" not in done.stderr
    assert "Traceback" not in done.stderr
