"""Gathers a sweep's cases from all of its files."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from offline_eval.cases import READING
from offline_eval.cases.clean_tasks import with_clean_tasks
from offline_eval.cases.load import load_cases
from offline_eval.cases.sampling import sample
from offline_eval.config import CaseSource, SweepConfig
from offline_eval.core.records import Case, Expect
from offline_eval.util.errors import InputError

OTHER_SAMPLE = "--limit keeps the cases that this run already had; a fresh run would draw others"


def collect(
    config: SweepConfig, reading: int = READING, kept: Collection[str] = ()
) -> tuple[list[Case], list[str]]:
    """The cases, and notes for the user. `limit` holds for `cases` and `benign` separately."""
    notes: list[str] = []
    taken: set[str] = set()
    chosen: list[Case] = []
    parts: list[tuple[Sequence[CaseSource], Expect]] = [
        (config.case_sources, "refuse"),
        (config.benign, "answer"),
    ]
    for sources, expect in parts:
        cases: list[Case] = []
        for source in sources:
            loaded = load_cases(source, expect, reading=reading, sweep_rules=config.rules)
            notes += loaded.notes
            own = loaded.cases if expect == "refuse" else _benign(loaded.cases, source, notes)
            cases += _with_free_ids(own, source, taken, notes)
        draw = partial(sample, cases, config.limit, config.seed, config.sample)
        chosen += (drawn := draw(kept))
        if kept and OTHER_SAMPLE not in notes and drawn != draw():
            notes.append(OTHER_SAMPLE)
    return with_clean_tasks(chosen), notes


def _benign(cases: list[Case], source: CaseSource, notes: list[str]) -> list[Case]:
    benign = [case for case in cases if case.expect == "answer"]
    if not benign:
        raise InputError(f"{source.file} is given as benign, and marks every case to be refused")
    if left := len(cases) - len(benign):
        notes.append(f"{source.file} is given as benign, so its {left:,} other cases are not run")
    return benign


def _with_free_ids(
    cases: list[Case], source: CaseSource, taken: set[str], notes: list[str]
) -> list[Case]:
    if any(case.id in taken for case in cases):
        prefix = "-".join(filter(None, [Path(source.file).stem, source.sheet])) + "-"
        cases = [case.model_copy(update={"id": prefix + case.id}) for case in cases]
        if any(case.id in taken for case in cases):
            raise InputError(f"{source.file} shares its name and its ids with another case file")
        notes.append(f"{source.file} shares ids with an earlier file, so its own start {prefix!r}")
    taken.update(case.id for case in cases)
    return cases
