"""Takes the folder that a command writes."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from offline_eval.util.errors import InputError, RunError, describe


def claim(folder: Path, ours: Collection[str]) -> None:
    """Create an output folder. One that is not empty must hold one of `ours`, from a past try."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        present = {child.name for child in folder.iterdir()}
        if present and present.isdisjoint(ours):
            raise InputError(f"{folder} holds {min(present)}; choose an empty --out")
        folder.chmod(0o700)
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from None


@contextmanager
def locked(folder: Path, lock: str, command: str) -> Iterator[None]:
    """Claim an output folder for one process at a time."""
    claim(folder, (lock,))
    try:
        with FileLock(folder / lock, timeout=0, mode=0o600):
            yield
    except Timeout:
        raise InputError(f"another `{command}` is running in {folder}") from None
    except OSError as error:
        raise RunError(f"`{command}` in {folder} failed: {describe(error)}") from error
