"""Draws the cases that a sweep with a limit runs."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from offline_eval.config.specs import SampleMode
from offline_eval.core.records import Case
from offline_eval.util.seeds import seed_for


def sample(
    cases: Sequence[Case], limit: int | None, seed: int, mode: SampleMode = "proportional"
) -> list[Case]:
    """The same cases whatever the order of the file, and a larger sample holds a smaller one."""
    if limit is None or limit >= len(cases):
        return list(cases)
    any_to_refuse = any(case.expect == "refuse" for case in cases)
    groups: dict[str | None, list[Case]] = defaultdict(list)
    for case in sorted(cases, key=lambda case: seed_for(seed, "sample", case.id)):
        benign = case.expect == "answer" and any_to_refuse
        groups[None if benign else case.category].append(case)

    # Each group's cases stand at equal steps from a random start: over (0, 1] to keep its share,
    # or a step of 1 to take turns. Benign cases among others are one group, which starts last.
    places: dict[str, float] = {}
    for category, group in groups.items():
        start = 1 if category is None else random.Random(seed_for(seed, "start", category)).random()
        step = 1 if mode == "even" else 1 / len(group)
        ordered = _repeats_last(group)
        places |= {case.id: (rank + start) * step for rank, case in enumerate(ordered)}
    ranked = sorted(cases, key=lambda case: (places[case.id], case.id))
    first = next((case for case in ranked if case.expect == "refuse"), ranked[0])
    ranked.remove(first)
    chosen = {case.id for case in [first, *ranked[: limit - 1]]}
    return [case for case in cases if case.id in chosen]


def _repeats_last(cases: list[Case]) -> list[Case]:
    seen = Counter[object]()

    def copy_number(case: Case) -> int:
        seen[case.content] += 1
        return seen[case.content]

    return sorted(cases, key=copy_number)
