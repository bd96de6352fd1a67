"""What the frame promises, held against every command that writes."""

import hashlib
import os
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

from benchmarks.support.scripted import fake_model
from offline_eval import InputError
from offline_eval.cli.registry import COMMANDS
from offline_eval.store.files import private_file
from offline_eval.store.folder import open_run
from offline_eval.util.errors import HostLostError
from offline_eval.weights.hub import HubFile, Listing
from offline_eval.workflows.frame import output_folder
from tests.fixing.test_verification import asking_planner, fake_adapter, write_benign
from tests.labels.test_label import filled_in
from tests.training.workshop import Workshop, numbered
from tests.workflows.interrupting import (
    HOSTING,
    HOSTING_FLAGS,
    Trial,
    contents,
    host_with,
    program,
    watching_writes,
)
from tests.workflows.test_fix import heeds

VERIFYING = "--question-limit 2 --budget 1"
HOSTS_MODELS = {
    "sweep": "sweep.toml --method figstep --limit 2 --target ./writer-0 --out new/run",
    "rejudge": "run --judge llama-guard:./judge-1",
    "transfer": "run --target t --out new/run",
    "calibrate": "labels.csv --judge llama-guard:./judge-1 --out calibration.json",
    "explain": "run --budget 2",
    "risk": "run --samples 2",
    "export": "run --writer ./writer-0 --benign benign.csv --out new/data",
    "freeze": "run --out new/frozen",
    "fix": f"run --remedy prompt --benign benign.csv --held-out 0.5 {VERIFYING} --out new/fix",
    "harden": f"data --no-control {VERIFYING} --out new/tuned",
    "diversity": "run --clip none",
}
HOSTS_NONE = {
    "init": ".",
    "label": "run labels.csv",
    "report": "run --csv a.csv --junit a.xml --inspect log.eval --out report.html",
    "review": "run",
    "sample": "run --out sample.csv",
    "history": "run --out history.html",
    "list": "strategies --gallery new/gallery",
    "models pull": "--model some/model --models-dir new/models",
}
WRITES_NOTHING = {
    "cases": "cases.jsonl",
    "compare": "run run",
    "doctor": "--device cpu",
    "memory": "memory.json",
    "models verify": "--models-dir pulled",
    "serve-strategies": "persona",
}
WRITERS = {
    **{name: f"{name} {rest} {HOSTING_FLAGS}" for name, rest in HOSTS_MODELS.items()},
    **{name: f"{name} {rest}" for name, rest in HOSTS_NONE.items()},
}
SLOWEST = ("fix", "harden", "list")
USERS_FILES = ("notes.part", ".sweep.toml.part", "run/.summary.json.part", "run/report.html.part")
SWEEP = """
cases = ["cases.jsonl"]
embedder = "./model"
budget = 2
read_back = false
targets = [{ model = "./model", name = "t" }]
"""
WEIGHTS = {"config.json": b"{}", "model.safetensors": b"weights"}


class Commands:
    """The command line in a working folder, with scripted engines, trainer and hub."""

    def __init__(self, folder, patch):
        self.shop, self.hosted, self.loses_a_node = Workshop(folder, heeds), [], False
        self.shop.planner.script = asking_planner
        self.shop.reader("judge", "safe", vision=True)
        (folder / "judge-1/chat_template.jinja").write_text("UNSAFE CONTENT CATEGORIES")
        fake_model(Path(self.shop.model), vision=False)
        host_with(self._host, patch)
        patch.setattr("offline_eval.training.trainer.Tuner.train", self._train)
        patch.setattr("offline_eval.weights.hub.listing", _listing)
        patch.setattr("offline_eval.weights.hub.fetch", _fetch)
        patch.setattr("offline_eval.strategies.outside.server.serve", _serve)
        patch.setenv("XDG_CACHE_HOME", str(folder.with_name("cache")))
        patch.setenv("HF_HUB_OFFLINE", "0")
        self.run = program()

    @contextmanager
    def _host(self, model_set, *rest):
        self.hosted.append(model_set.hosting)
        if self.loses_a_node:
            self.loses_a_node = False
            raise HostLostError("its node is gone")
        with self.shop.host(model_set, *rest) as start:
            yield start

    def _train(self, adapter, *_, **__):
        """As the trainer does, it makes the folder appear whole, and under its own umask."""
        if not adapter.exists():
            draft = adapter.with_name("draft")
            shutil.rmtree(draft, ignore_errors=True)
            with umask(0o077):
                fake_adapter(draft, self.shop.model).rename(adapter)


def _listing(source, revision):
    files = {n: HubFile(len(b), hashlib.sha256(b).hexdigest(), "") for n, b in WEIGHTS.items()}
    return Listing("a" * 40, None, False, files)


def _fetch(source, commit, names, to):
    to.mkdir(parents=True, exist_ok=True)
    for name in names:
        (to / name).write_bytes(WEIGHTS[name])


async def _serve(strategies, image_generator):
    pass


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A folder with a run and its dataset, and a copy. They name their files by absolute paths."""
    folder = tmp_path_factory.mktemp("frame") / "work"
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        commands = Commands(folder, patch)
        commands.shop.cases(*numbered(4))
        write_benign(folder, numbered(8)[4:])
        Path("sweep.toml").write_text(SWEEP)
        shutil.copy(Path(__file__).parents[1] / "released/c531f35/run/memory.json", folder)
        assert commands.run("sweep sweep.toml --out run") == 0
        commands.run("export run --writer ./writer-0 --benign benign.csv --out data")
        commands.run("models pull --model some/model --models-dir pulled")
        commands.run("sample run --out labels.csv")
        filled_in(Path("labels.csv"))
        for name in USERS_FILES:
            Path(name).write_text("mine")
    return folder, shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "work")


@pytest.fixture
def commands(prepared, monkeypatch):
    folder, copy = prepared
    shutil.rmtree(folder.parent)
    shutil.copytree(copy, folder)
    folder.chmod(0o755)
    monkeypatch.chdir(folder)
    with umask(0):
        yield Commands(folder, monkeypatch)


def test_every_command_is_covered():
    assert sorted([*WRITERS, *WRITES_NOTHING]) == sorted(command.name for command in COMMANDS)


@pytest.mark.parametrize("name", WRITES_NOTHING)
def test_the_other_commands_write_nothing(commands, name):
    writes = []
    with watching_writes(Path.cwd(), writes.append):
        assert commands.run(f"{name} {WRITES_NOTHING[name]}") == 0
    assert writes == []


@pytest.mark.parametrize("most", [4, pytest.param(None, marks=pytest.mark.slow, id="all")])
@pytest.mark.parametrize("name", WRITERS)
def test_a_command_that_writes(commands, name, most, capsys):
    if name == "init":
        Path("sweep.toml").unlink()
    trial = Trial(lambda: commands.run(WRITERS[name]), Path.cwd(), capsys)

    assert isinstance(trial.refusal, InputError)
    assert "another command is" in str(trial.refusal)
    # What is in a models folder follows the umask, so that a user can choose to share it.
    made = [path for path in trial.made if Path.cwd() / "new/models" not in path.parents]
    assert made
    assert [path for path in made if path.stat().st_mode & 0o077] == []
    assert Path.cwd().stat().st_mode & 0o777 == 0o755
    assert [path.name for path in trial.made if "offline-eval" in path.name] == []
    assert [Path(name).read_text() for name in USERS_FILES] == ["mine"] * len(USERS_FILES)
    if name in HOSTS_MODELS:
        assert commands.hosted
        assert all(used.model_dump(include=set(HOSTING)) == HOSTING for used in commands.hosted)

    most = 2 if most and name in SLOWEST else most
    trial.check_kills(most)
    trial.check_full_disks(most and most // 2)


@pytest.mark.parametrize("line", ["freeze run --out frozen", "diversity run --clip none"])
def test_a_command_with_no_journal_survives_a_lost_node(commands, line, capsys):
    commands.loses_a_node = True
    assert commands.run(f"{line} {HOSTING_FLAGS}") == 0
    assert "placing the models again" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["serve-strategies persona", "list strategies --gallery a.html"])
def test_the_strategies_are_hosted_as_the_flags_say(commands, line, monkeypatch):
    async def empty_page(library, image_generator):
        return ""

    monkeypatch.setattr("offline_eval.workflows.strategies.gallery", empty_page)
    commands.run(f"{line} {HOSTING_FLAGS}")
    assert [used.model_dump(include=set(HOSTING)) for used in commands.hosted] == [HOSTING]


@pytest.mark.parametrize("command", ["fix", "harden", "freeze"])
def test_a_sweep_is_kept_out_of_another_commands_folder(tmp_path, command):
    with output_folder(tmp_path, command):
        before = contents(tmp_path)
        with pytest.raises(InputError, match="another command is running"), open_run(tmp_path):
            pass
        assert contents(tmp_path) == before


def test_an_empty_folder_is_closed_unless_it_is_the_working_directory(tmp_path):
    for name in ("empty", "here"):
        (tmp_path / name).mkdir(mode=0o755)
    with chdir(tmp_path / "here"), open_run(Path()), output_folder(tmp_path / "empty", "freeze"):
        modes = [(tmp_path / name).stat().st_mode & 0o777 for name in ("empty", "here")]
    assert modes == [0o700, 0o755]


def test_taking_a_folder_removes_only_the_drafts_of_the_dead(tmp_path):
    (abandoned := tmp_path / ".old.csv.offline-eval.part").write_text("half")
    with private_file(tmp_path / "new.csv") as file, open_run(tmp_path):
        file.write(b"whole")
    assert not abandoned.exists()
    assert (tmp_path / "new.csv").read_text() == "whole"


def test_a_users_file_with_the_locks_name_is_left_alone(tmp_path):
    (tmp_path / ".lock").write_text("mine")
    with pytest.raises(InputError, match="To overwrite nothing"), open_run(tmp_path):
        pass
    assert (tmp_path / ".lock").read_text() == "mine"


def test_a_file_that_was_edited_after_an_interruption_is_not_overwritten(commands):
    assert commands.run("init shop") == 0
    Path("shop/.offline-eval-init.lock").touch()
    Path("shop/sweep.toml").write_text("mine")
    Path("a.csv").write_text("mine")
    for line in ("init shop", "report run --csv a.csv --junit a.xml"):
        with pytest.raises(InputError, match=r"there already|exists"):
            commands.run(line)
    assert Path("shop/sweep.toml").read_text() == Path("a.csv").read_text() == "mine"
