"""Records each verification of a fix on a run's cases, so that nobody can retry until lucky."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from offline_eval.comparison.improvement import Finding
from offline_eval.core.base import Record
from offline_eval.results.decision import CHANCE
from offline_eval.store.records import read_record, write_record
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count

ATTEMPTS = "verified.json"


class Attempt(Record):
    target: str
    fix: tuple[str, ...]  # names for what was verified, none of which depends on a seed
    draw: str  # a hash of the held-out cases and the search. The same draw gives the same answers
    finding: Finding = "not shown"  # until it is known


class Attempts(Record):
    format: int = 1
    attempts: tuple[Attempt, ...] = ()


@dataclass(frozen=True)
class Attempting:
    """An attempt that is under way, and what the earlier ones on the same cases mean for it."""

    attempt: Attempt
    folders: Sequence[Path]  # of the runs whose cases it uses, and of their dataset

    @property
    def chance(self) -> float:
        """The p-value that a fall must reach. Each lost attempt halves it, so all add up to 5%."""
        return CHANCE * 0.5 ** len(self._lost)

    @property
    def objections(self) -> list[str]:
        same = [lost for lost in self._lost if not set(lost.fix).isdisjoint(self.attempt.fix)]
        if not same:
            return []
        return [
            f'this fix was already verified on these cases, and was "{same[0].finding}". Another'
            " seed is no second chance, so change the fix, or sweep new cases"
        ]

    @property
    def warnings(self) -> list[str]:
        if not self._lost or self.objections:
            return []
        return [
            f"{count(len(self._lost), 'other fix attempt')} on these cases failed, so this one must"
            f" show its fall at p = {self.chance:.2g}"
        ]

    def check_writable(self) -> None:
        """Refuse, before any model is asked, if the attempt could not be recorded."""
        self._store(None)

    def record(self, finding: Finding) -> None:
        self._store(self.attempt.model_copy(update={"finding": finding}))

    @property
    def _lost(self) -> list[Attempt]:
        """The earlier attempts on this target that failed. A repeated one keeps its place."""
        earlier: set[Attempt] = set()
        for folder in self.folders:
            stored = _read(folder)
            earlier.update(stored[: self._place_in(stored)])
        lost = (a for a in earlier if a.target == self.attempt.target and a.finding != "better")
        return sorted(lost, key=repr)

    def _place_in(self, stored: Sequence[Attempt]) -> int:
        """Find this attempt among the stored ones, whatever its finding. A new one comes last."""
        alike = [other.model_copy(update={"finding": self.attempt.finding}) for other in stored]
        return [*alike, self.attempt].index(self.attempt)

    def _store(self, attempt: Attempt | None) -> None:
        for folder in self.folders:
            try:
                with FileLock(folder / f".{ATTEMPTS}.lock", mode=0o600):
                    stored = _read(folder)
                    if attempt:
                        place = self._place_in(stored)
                        stored[place : place + 1] = [attempt]
                        write_record(folder / ATTEMPTS, Attempts(attempts=stored))
            except OSError as error:
                raise InputError(
                    f"cannot record this verification in {folder}: {error.strerror}. Each one is"
                    " recorded beside the cases that it uses, so make that folder writable"
                ) from None


def _read(folder: Path) -> list[Attempt]:
    if not (folder / ATTEMPTS).exists():
        return []
    return list(read_record(folder / ATTEMPTS, Attempts, "a record of verifications").attempts)
