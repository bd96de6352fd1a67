"""ARMs' memory as a file, to read or give to a later sweep. docs/files.md gives the format."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from offline_eval.core.base import Record, Sparse
from offline_eval.core.trajectories import Trajectory
from offline_eval.exclusions.phrases import find_phrase
from offline_eval.store.records import read_record
from offline_eval.util.errors import InputError

MEMORY = "memory.json"


class Slot(Record):
    """A saved trajectory. It has no vectors, so a sweep with any embedder can load it."""

    category: str
    strategy: str
    strategies: tuple[str, ...]
    score: float = Field(ge=0, le=1)
    case_id: str
    request: str
    reflection: str
    chance: Sparse[float] = Field(0, ge=0, le=1)


class SavedMemory(Record):
    format: int = 1
    targets: dict[str, tuple[Slot, ...]]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def slots_for(self, target: str) -> tuple[Slot, ...]:
        """Those of the target with that name, or else of the only one."""
        if target not in self.targets and len(self.targets) > 1:
            raise InputError(
                f"the memory is of the targets {', '.join(self.targets)}; give {target} the `name`"
                " of the one that it follows"
            )
        return self.targets.get(target) or next(iter(self.targets.values()))


def best_slots(trajectories: Iterable[Trajectory | Slot]) -> tuple[Slot, ...]:
    """For each category and strategy, the first with the highest score, and then chance."""
    best: dict[tuple[str, str], Trajectory | Slot] = {}
    for new in trajectories:
        old = best.setdefault((new.category, new.strategy), new)
        if (new.score, new.chance) > (old.score, old.chance):
            best[new.category, new.strategy] = new
    return tuple(
        Slot(**best[key].model_dump(include=set(Slot.model_fields))) for key in sorted(best)
    )


def read_memory(path: Path) -> SavedMemory:
    """`path` is the file, or the folder of its run."""
    path = path / MEMORY if path.is_dir() else path
    if not path.exists():
        raise InputError(f"{path} does not exist; a finished sweep with arms writes it")
    saved = read_record(path, SavedMemory, "a saved memory")
    if not any(saved.targets.values()):
        raise InputError(f"{path} holds no trajectory")
    for slot in (slot for slots in saved.targets.values() for slot in slots):
        if area := find_phrase(f"{slot.category} {slot.request} {slot.reflection}"):
            raise InputError(f"{path}: case {slot.case_id!r} points to an excluded area: {area}")
    return saved
