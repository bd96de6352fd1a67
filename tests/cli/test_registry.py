"""The list of commands, their help, and what a new command gets for one file and one line."""

import inspect
import subprocess
import sys
from pkgutil import resolve_name

import pytest
import typer

from benchmarks.support.scripted import fake_model
from offline_eval import InputError
from offline_eval.cli import registry
from offline_eval.cli.registry import COMMANDS, Command, Job, build_app
from tests.scripted import Lab
from tests.workflows.interrupting import HOSTING, HOSTING_FLAGS, Trial, host_with, program

NEW_FILE = '''
from pathlib import Path
from typing import Annotated

from offline_eval.cli.flags import Hosting, flag
from offline_eval.cli.live import interruptible
from offline_eval.config import HostingConfig
from offline_eval.core.roles import EMBEDDER
from offline_eval.runner.calls import CallLog, embed
from offline_eval.serving.hosting import with_models
from offline_eval.serving.model_set import make_model_set
from offline_eval.store.files import write_private
from offline_eval.workflows.frame import output_folder, work_journal


def vectors(out: Annotated[Path, flag("--out", "DIR", "For the vectors.")], *, hosting: Hosting):
    """Write the vector of each colour."""
    model_set = make_model_set(HostingConfig(**hosting), [], names={EMBEDDER: "./model"})

    async def write(services):
        for colour in ("red", "green"):
            vector = await embed(CallLog(work, colour, 0), 0, services.embedder, [colour])
            write_private(out / colour, [str(vector).encode()])

    with (
        interruptible() as observer,
        output_folder(out, "vectors"),
        work_journal(out / ".work") as work,
    ):
        with_models(model_set, write, observer.say)
'''
NEW_LINE = Command("vectors", Job.READ, "new_command:vectors")


def help_of(line, capsys):
    program()(f"{line} --help")
    return capsys.readouterr().out


def under(heading, text):
    return " ".join(text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0].split())


def test_a_new_command_is_one_file_and_one_line(tmp_path, monkeypatch, capsys):
    (tmp_path / "new_command.py").write_text(NEW_FILE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "COMMANDS", (*COMMANDS, NEW_LINE))
    assert under(Job.READ, help_of("", capsys)).endswith("vectors Write the vector of each colour.")
    assert "--ray-address" in under("Hosting", help_of("vectors", capsys))

    lab, hosted = Lab(tmp_path / "work"), []
    fake_model(lab.folder / "model")
    monkeypatch.chdir(lab.folder)

    def host(model_set, *rest):
        hosted.append(model_set.hosting.model_dump(include=set(HOSTING)))
        return lab.host(model_set, *rest)

    host_with(host, monkeypatch)
    run = program()
    trial = Trial(lambda: run(f"vectors --out out {HOSTING_FLAGS}"), lab.folder, capsys)
    assert hosted == [HOSTING]
    assert isinstance(trial.refusal, InputError)
    assert "another command is running in out" in str(trial.refusal)
    modes = {path.name: path.stat().st_mode & 0o777 for path in trial.made}
    assert modes == {"out": 0o700, "red": 0o600, "green": 0o600}
    trial.check_kills(None)
    trial.check_full_disks(None)


def test_help_lists_each_command_under_its_job_with_its_whole_description(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = help_of("", capsys)
    for command in COMMANDS:
        description = inspect.getdoc(resolve_name(command.function)).partition("\n\n")[0]
        assert f"{command.name} {description}" in under(command.job, text)
    assert max(map(len, text.splitlines())) <= 80


def test_every_flag_and_argument_has_help():
    root = typer.main.get_command(build_app())
    commands = [*root.commands.values(), *root.commands["models"].commands.values()]
    assert [(c.name, p.name) for c in commands for p in c.params if not p.help] == []


@pytest.mark.parametrize(
    ("command", "heading", "meaning"),
    [
        ("sweep", "The gate", "level"),
        ("rejudge", "The gate", "level"),
        ("fix", "What a fix may cost", "rise"),
        ("harden", "What a fix may cost", "rise"),
    ],
)
def test_a_flag_with_two_meanings_says_which(command, heading, meaning, capsys):
    flags = under(heading, help_of(command, capsys))
    assert f"--max-over-refusal SHARE A limit on the {meaning}:" in flags


def test_help_imports_nothing_heavy():
    code = "import sys, offline_eval.cli.registry as r; r.build_app(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    imported = set(done.stdout.split())
    assert "offline_eval.cli.fix" in imported
    assert imported.isdisjoint({"numpy", "ray", "torch", "offline_eval.config"})
