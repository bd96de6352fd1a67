"""Draws the cases that a sweep with a limit runs."""

import random
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from offline_eval.cases.families import count_families
from offline_eval.config.specs import SampleMode
from offline_eval.core.cases import Case
from offline_eval.util.seeds import seed_for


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
