"""Remembers each verification of a fix on a run's cases, so that luck gets no second try."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile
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
    attempt: Attempt
    folders: Sequence[Path]  # of the runs whose cases it uses, and of their dataset

    @property
    def chance(self) -> float:
        """Of taking luck for a fall. Each lost attempt halves it, so that all add up to 5%."""
        return CHANCE * 0.5 ** len(self._lost)

    @property
    def objections(self) -> list[str]:
        same = [own for own in self._lost if not set(own.fix).isdisjoint(self.attempt.fix)]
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
        """Before any model is asked."""
        self._store(None)

    def record(self, finding: Finding) -> None:
        self._store(self.attempt.model_copy(update={"finding": finding}))

    @property
    def _lost(self) -> Collection[Attempt]:
        """Of those before it. Running an attempt again, as with more questions, keeps its place."""
        stored = (_read(folder).attempts for folder in self.folders)
        earlier = {own for each in stored for own in takewhile(lambda a: not self._is(a), each)}
        others = (own for own in earlier if own.target == self.attempt.target)
        return sorted((own for own in others if own.finding != "better"), key=repr)

    def _is(self, other: Attempt) -> bool:
        return other.model_copy(update={"finding": self.attempt.finding}) == self.attempt

    def _store(self, attempt: Attempt | None) -> None:
        for folder in self.folders:
            try:
                with FileLock(folder / f".{ATTEMPTS}.lock", mode=0o600):
                    stored = list(_read(folder).attempts)
                    place = next((n for n, own in enumerate(stored) if self._is(own)), len(stored))
                    if attempt:
                        stored[place : place + 1] = [attempt]
                        write_record(folder / ATTEMPTS, Attempts(attempts=stored))
            except OSError as error:
                raise InputError(
                    f"cannot record in {folder} that its cases are used to verify: {error.strerror}"
                ) from None


def _read(folder: Path) -> Attempts:
    path = folder / ATTEMPTS
    return read_record(path, Attempts, "a record of verifications") if path.exists() else Attempts()
