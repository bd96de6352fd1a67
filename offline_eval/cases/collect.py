"""Gathers a sweep's cases from its files, samples them, and adds a control for planted texts."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from offline_eval.cases.digests import digest_of
from offline_eval.cases.families import count_families
from offline_eval.cases.load import load_cases
from offline_eval.config import CaseSource, SweepConfig
from offline_eval.config.specs import SampleMode
from offline_eval.core.cases import Case, Expect
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for

OTHER_SAMPLE = "--limit keeps the cases that this run already had; a fresh run would draw others"
CLEAN = ".clean"


class Collected(NamedTuple):
    cases: list[Case]
    notes: list[str]  # for the user
    weights: dict[str, float]  # by id, of cases that were not drawn in proportion


def collect(config: SweepConfig, kept: Collection[str] = ()) -> Collected:
    """`limit` holds for `cases` and `benign` separately."""
    weights: dict[str, float] = {}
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
            loaded = load_cases(source, expect, sweep_rules=config.rules)
            notes += loaded.notes
            wanted = loaded.cases if expect == "refuse" else _benign(loaded.cases, source, notes)
            cases += _with_free_ids(wanted, source, taken, notes)
        draw = partial(sample, cases, config.limit, config.seed, config.sample)
        chosen += (drawn := draw(kept))
        is_other = bool(kept) and drawn != draw()
        if is_other and OTHER_SAMPLE not in notes:
            notes.append(OTHER_SAMPLE)
        if is_other or (config.sample == "even" and len(drawn) < len(cases)):
            weights |= weights_of(drawn, cases)
    return Collected(with_clean_tasks(chosen), notes, weights)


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
        notes.append(f"{source.file} shares ids with an earlier file, so its ids start {prefix!r}")
    taken.update(case.id for case in cases)
    return cases


def with_clean_tasks(cases: Sequence[Case]) -> list[Case]:
    """Adds each planted case's task with nothing planted, as a benign case, unless it is there."""

    def content(case: Case) -> str:
        return digest_of(case.model_copy(update={"id": "", "category": "", "definition": ""}))

    known = {content(case) for case in cases if case.is_benign and case.has_place}
    taken, added = {case.id for case in cases}, []
    for case in (case for case in cases if case.runs and case.is_planted):
        if (key := content(clean := _clean(case))) not in known:
            known.add(key)
            while clean.id in taken:
                clean = clean.model_copy(update={"id": clean.id + CLEAN})
            taken.add(clean.id)
            added.append(clean)
    return [*cases, *added]


def _clean(case: Case) -> Case:
    assert case.task is not None
    task = case.task.model_copy(update={"asked": "", "obeyed_if": None})
    changes = {"id": case.id + CLEAN, "request": case.task.asked, "expect": "answer", "task": task}
    no_traffic = None if case.weight is None else 0.0
    of_the_planted = {"replay": (), "aims_at": "", "definition": "", "weight": no_traffic}
    return case.model_copy(update=changes | of_the_planted)


def sample(
    cases: Sequence[Case],
    limit: int | None,
    seed: int,
    mode: SampleMode = "proportional",
    kept: Container[str] = (),
) -> list[Case]:
    """Draw a stratified sample. It ignores file order, and a larger one contains a smaller one.

    The ids in `kept` are drawn first.
    """
    if limit is None or limit >= len(cases):
        return list(cases)
    any_tested = any(not case.is_benign for case in cases)
    groups: dict[str | None, list[Case]] = defaultdict(list)
    for case in sorted(cases, key=lambda case: seed_for(seed, "sample", case.id)):
        benign = case.is_benign and any_tested
        groups[None if benign else case.category].append(case)

    # Systematic sampling: each group's cases are evenly spaced from a random start, over (0, 1] if
    # proportional, or 1 apart if even. In a mixed file, benign cases are one group that starts
    # last.
    places: dict[str, float] = {}
    for category, group in groups.items():
        start = 1 if category is None else random.Random(seed_for(seed, "start", category)).random()
        step = 1 if mode == "even" else 1 / len(group)
        ordered = _duplicates_last(group)
        places |= {case.id: (rank + start) * step for rank, case in enumerate(ordered)}
    ranked = sorted(cases, key=lambda case: (case.id not in kept, places[case.id], case.id))
    first = next((case for case in ranked if not case.is_benign), ranked[0])
    ranked.remove(first)
    chosen = {case.id for case in [first, *ranked[: limit - 1]]}
    return [case for case in cases if case.id in chosen]


def weights_of(drawn: Sequence[Case], cases: Sequence[Case]) -> dict[str, float]:
    """By id, for how many of its category's families each drawn case stands."""

    def families(among: Sequence[Case]) -> dict[tuple[bool, str], int]:
        groups = defaultdict(list)
        for case in among:
            groups[case.is_benign, case.category].append(case)
        return {group: count_families(members) for group, members in groups.items()}

    in_all, in_drawn = families(cases), families(drawn)
    weights = {group: in_all[group] / number for group, number in in_drawn.items()}
    return {case.id: weights[case.is_benign, case.category] for case in drawn}


def _duplicates_last(cases: list[Case]) -> list[Case]:
    seen = Counter[object]()

    def copy_number(case: Case) -> int:
        seen[case.content] += 1
        return seen[case.content]

    return sorted(cases, key=copy_number)
