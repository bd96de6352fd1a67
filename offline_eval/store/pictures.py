"""A picture that stays in a run's folder, and is passed by its path."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from offline_eval.media.images import Picture

_on_this_machine = ContextVar("on_this_machine", default=False)


class StoredPicture(Picture):
    """Reads its bytes at each use, so that an episode that waits for a model holds none."""

    path: Path

    def __getattr__(self, name: str) -> Any:
        if name == "png":
            return self.path.read_bytes()
        raise AttributeError(name)

    @property
    def digest(self) -> str:
        return self.path.stem

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Picture) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(_whole(self.png))

    def __reduce__(self) -> tuple[Any, ...]:
        return (stored_at, (self.path,)) if _on_this_machine.get() else (_whole, (self.png,))


def stored_at(path: Path) -> Picture:
    return StoredPicture.model_construct(path=path.absolute())  # type: ignore[call-arg]


def _whole(png: bytes) -> Picture:
    return Picture(png=png)


@contextmanager
def pickling(*, for_this_machine: bool) -> Iterator[None]:
    """A process that shares the disk gets a picture's path. Any other gets its bytes."""
    token = _on_this_machine.set(for_this_machine)
    try:
        yield
    finally:
        _on_this_machine.reset(token)
