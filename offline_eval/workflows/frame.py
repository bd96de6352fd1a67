"""The frame around every command that writes a folder.

Inside `output_folder`, a command has a folder that only its owner can read, that no other process
is writing, and that holds nothing of anyone else's. If the command is killed or the disk fills,
the same command is let in again, and `work_journal` saves it from repeating its calls.

The rest of the frame is in lower layers, which need it too. A run's folder gets the same from
`store.folder.open_run`. `with_models` and `run_in_waves`, in `serving.hosting`, start the models
and carry on past a lost node.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from offline_eval.store.folder import JOURNAL, LOCK, RunFolder, lock_of, locked, open_run
from offline_eval.util.errors import InputError


@contextmanager
def output_folder(
    folder: Path, command: str, *, marks: Collection[str] = (), is_users: bool = False
) -> Iterator[bool]:
    """Take a folder for a command, and give whether the command was interrupted in it.

    The folder must be new, empty, interrupted, or hold one of `marks`, the files by which the
    command knows a folder of its own. With `is_users` it may hold anything, and keeps its mode.

    The lock's file is also the sign of an interruption, so it is removed once the work is done.
    """
    lock = folder / lock_of(command)
    was_interrupted = lock.exists()
    is_ours = was_interrupted or any((folder / mark).exists() for mark in marks)
    if not (is_ours or is_users) and (strangers := _names_in(folder)):
        raise InputError(f"{folder} holds {min(strangers)}; choose an empty --out")
    with locked(folder, lock.name, is_users=is_users):
        at_start = _names_in(folder)
        try:
            yield was_interrupted
        except BaseException:
            if not was_interrupted and _names_in(folder) == at_start:
                lock.unlink(missing_ok=True)  # there is nothing to resume
            raise
        if lock.name not in marks:
            lock.unlink(missing_ok=True)


def _names_in(folder: Path) -> set[str]:
    return {child.name for child in folder.iterdir()} if folder.is_dir() else set()


@contextmanager
def work_journal(folder: Path) -> Iterator[RunFolder]:
    """Open a journal of a command's calls, which is kept only until the command is done."""
    with open_run(folder) as work:
        yield work
    discard_journal(folder)


def discard_journal(folder: Path) -> None:
    """Remove a journal, and its folder if nothing else is there."""
    for name in (JOURNAL, LOCK):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
