"""Runs commands on scripted engines, and interrupts them at their writes."""

import errno
import json
import os
import shlex
import shutil
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import FunctionType

import pytest
import typer

from offline_eval import InputError, RunError, workflows
from offline_eval.cli.registry import build_app
from offline_eval.serving.hosting import on_ray
from offline_eval.store.journal import Journal

HOSTING = {
    "engine": "transformers",
    "device": "cpu",
    "ray_address": "head:6379",  # the scripted host joins nothing
    "models_dir": "pulled",
    "offline": True,
    "function_seconds": 77,
}
HOSTING_FLAGS = " ".join(
    f"--{key.replace('_', '-')} {'' if value is True else value}" for key, value in HOSTING.items()
)
_NEED_SPACE = ("mkdir", "open", "fsync", "add_call", "finish", "write_meta")


def host_with(host, patch):
    """Make every command start its models with this host, in place of Ray."""
    for workflow in iter_modules(workflows.__path__, "offline_eval.workflows."):
        import_module(workflow.name)
    modules = [module for name, module in sys.modules.items() if name.startswith("offline_eval.")]
    for function in {f for m in modules for f in vars(m).values() if type(f) is FunctionType}:
        if any(default is on_ray for default in function.__defaults__ or ()):
            defaults = tuple(host if d is on_ray else d for d in function.__defaults__)
            patch.setattr(function, "__defaults__", defaults)
    patch.setattr("offline_eval.serving.hosting.on_ray", lambda *given, early=None: host(*given))
    patch.setattr("offline_eval.serving.early_start.starting_early", lambda *_: nullcontext())


def program():
    """Gives a function that runs a command line in this process, and gives its exit status."""
    command = typer.main.get_command(build_app())
    return lambda line: command.main(shlex.split(line), standalone_mode=False) or 0


@contextmanager
def watching_writes(folder, before_write):
    """Call `before_write(name of the operation)` before each change under a folder."""
    is_busy, one_at_a_time = threading.local(), threading.Lock()

    def is_inside(path):
        return Path(os.fsdecode(path)).absolute().is_relative_to(folder)

    def is_new(path, *_):
        return is_inside(path) and not os.path.lexists(path)

    def exists(path, *_):
        return is_inside(path) and os.path.lexists(path)

    def watch(owner, name, changes=lambda *_: True):
        operation = getattr(owner, name)

        def watched(*arguments, **options):
            is_watched = not threading.current_thread().name.startswith("second")
            if is_watched and not getattr(is_busy, "now", False) and changes(*arguments):
                with one_at_a_time:
                    is_busy.now = True
                    try:
                        before_write(name)
                    finally:
                        is_busy.now = False
            return operation(*arguments, **options)

        patch.setattr(owner, name, watched)

    with pytest.MonkeyPatch.context() as patch:
        watch(os, "mkdir", is_new)
        watch(os, "open", lambda path, flags, *_: flags & os.O_CREAT and is_new(path))
        watch(os, "fsync")
        for name in ("replace", "rename", "unlink", "rmdir"):
            watch(os, name, exists)
        for name in ("add_call", "finish", "write_meta"):
            watch(Journal, name)
        yield


def contents(folder):
    """What is under a folder, less the times and dates that differ between two launches."""

    def timeless(pairs):
        return {k: v for k, v in pairs if "seconds" not in k and k not in ("launches", "swept")}

    def content(path):
        if path.is_dir() or path.name in ("journal.sqlite", "report.html", "log.eval"):
            return "there"
        if path.suffix == ".json":
            return json.loads(path.read_bytes(), object_pairs_hook=timeless)
        return path.read_bytes()

    return {str(path.relative_to(folder)): content(path) for path in folder.rglob("*")}


def spread(items, most):
    """Up to `most` of the items, at even steps, with the last one. None takes them all."""
    if most is None or len(items) <= most:
        return items
    return [items[(n + 1) * len(items) // most - 1] for n in range(most)]


class Trial:
    """One command line in a working folder, run undisturbed and then under each fault."""

    def __init__(self, run, folder, capsys):
        self.run, self.folder, self.capsys = run, folder, capsys
        self.start = shutil.copytree(folder, folder.with_name("start"))
        self.writes, self.refusal = [], None
        with watching_writes(folder, self._note):
            self.status = run()
        self.result = contents(folder)
        self.made = [folder / name for name in self.result.keys() - contents(self.start).keys()]

    def _note(self, operation):
        if operation == "fsync" and operation not in self.writes:
            with ThreadPoolExecutor(thread_name_prefix="second") as pool:
                self.refusal = pool.submit(self.run).exception()
        self.writes.append(operation)

    def check_kills(self, most):
        """A copy of the folder, taken just before a write, is what a kill then would leave."""
        # Of several calls in a row to the journal, one is enough in a sample.
        numbers = [
            n for n, name in enumerate(self.writes) if self.writes[n - 1] != name or not most
        ]
        wanted, seen, remains = spread(numbers, most), [], []

        def copy(operation):
            if len(seen) in wanted:
                name = f"killed-before-{operation}-{len(seen)}"
                remains.append(shutil.copytree(self.folder, self.folder.with_name(name)))
            seen.append(operation)

        self._restore(self.start)
        with watching_writes(self.folder, copy):
            self.run()
        assert len(remains) == len(wanted) > 0
        for folder in remains:
            self._restore(folder)
            self._check_finishes(folder.name)
            shutil.rmtree(folder)

    def check_full_disks(self, most):
        needs = [name for name in self.writes if name in _NEED_SPACE]
        numbers = [n for n, name in enumerate(needs) if needs[n - 1] != name or not most]
        for room in spread(numbers, most):
            self._restore(self.start)
            said = self._run_with_room_for(room)
            assert "disk is full" in said or "No space left" in said, room
            assert not list(self.folder.rglob("*.offline-eval.part"))
            self._check_finishes(f"the disk was full at {needs[room]} {room}")

    def _run_with_room_for(self, room):
        used = []

        def use_space(operation):
            if operation not in _NEED_SPACE:
                return
            used.append(operation)
            if len(used) > room and hasattr(Journal, operation):
                raise sqlite3.OperationalError("database or disk is full")
            if len(used) > room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        self.capsys.readouterr()
        try:
            with watching_writes(self.folder, use_space):
                self.run()
        except (InputError, RunError) as error:
            return str(error)
        return "".join(self.capsys.readouterr())  # a report that is not written is a warning

    def _check_finishes(self, fault):
        assert self.run() == self.status, fault
        assert contents(self.folder) == self.result, fault

    def _restore(self, copy):
        for path in self.folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(copy, self.folder, dirs_exist_ok=True)
