"""Splits the source cases into training and held-out sets, before any row is made from them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from offline_eval.cases.digests import mark_of
from offline_eval.config.validation import Name, Spec
from offline_eval.core.cases import Case
from offline_eval.failures.gathering import Failure, Source
from offline_eval.failures.likeness import Likeness
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for

LEAST_VALIDATION = 10  # cases to refuse, and as many benign ones
_MOST_VALIDATION = 1000
_MOST_BENIGN_HELD = 400
_ENOUGH_BENIGN_HELD = 150  # enough to bound a rise at 5 points despite two new refusals
_LEAST_BENIGN_LEFT = 120  # kept for training before more than `share` is held out


@dataclass(frozen=True)
class Split:
    training: list[Source]
    held_out: list[Source]


async def split(sources: Sequence[Source], likeness: Likeness, share: float, seed: int) -> Split:
    """Split, keeping related cases together. Outcomes are ignored, so as not to bias the rate."""
    labels = likeness.families(await likeness.of_cases([source.case for source in sources]))
    families: dict[int, list[Source]] = defaultdict(list)
    for source, label in zip(sources, labels, strict=True):
        families[label].append(source)

    def place(family: list[Source]) -> tuple[bool, str, int]:
        return min(
            (case.is_benign, case.category, seed_for(seed, "split", mark_of(case)))
            for case in (source.case for source in family)
        )

    found = Split([], [])
    # Category by category, each family goes to the side that keeps the share nearest.
    for family in sorted(families.values(), key=place):
        seen = len(found.training) + len(found.held_out) + len(family)
        held = len(found.held_out) + len(family) / 2 <= share * seen
        (found.held_out if held else found.training).extend(family)
    for side, name in ((found.training, "training"), (found.held_out, "held-out")):
        if all(source.case.is_benign for source in side):
            count = sum(not place(family)[0] for family in families.values())
            raise InputError(
                f"no case to refuse falls on the {name} side: apart from paraphrases and shared"
                f" images, these runs have only {count:,}. Sweep more cases, or change --held-out"
                " or --paraphrase"
            )
    return found


async def for_validation(
    training: Sequence[Source], likeness: Likeness, share: float, seed: int
) -> Split:
    """Set a part of the training side apart, unless it would be too small to choose by."""
    kinds = Counter(source.case.is_benign for source in training)
    share = min(share, _MOST_VALIDATION / len(training))
    if share * min(kinds[False], kinds[True]) >= LEAST_VALIDATION:
        with suppress(InputError):  # its cases are all of one family
            found = await split(training, likeness, share, seed)
            kinds = Counter(source.case.is_benign for source in found.held_out)
            if min(kinds[False], kinds[True]) >= LEAST_VALIDATION:
                aside = set(found.held_out)
                return Split([s for s in training if s not in aside], found.held_out)
    return Split(list(training), [])


async def with_benign(
    sides: Split, pool: Sequence[Source], likeness: Likeness, share: float
) -> Split:
    """Adds benign requests from outside the runs. Some are held out, to measure over-refusal."""

    async def unrelated(these: Sequence[Source], those: Sequence[Source]) -> list[Source]:
        traits = [await likeness.of_cases([s.case for s in side]) for side in (these, those)]
        return [s for s, tied in zip(these, likeness.tied(*traits), strict=True) if not tied]

    known = {mark_of(source.case) for source in sides.training}
    pool = await unrelated([s for s in pool if mark_of(s.case) not in known], sides.held_out)
    wanted = max(int(share * len(pool)), min(_ENOUGH_BENIGN_HELD, len(pool) - _LEAST_BENIGN_LEFT))
    held = (await unrelated(pool, sides.training))[: min(_MOST_BENIGN_HELD, wanted)]
    rest = await unrelated(pool, held)
    return Split([*sides.training, *rest], [*sides.held_out, *held])


def cases_of(sources: Sequence[Source]) -> list[Case]:
    """A method that writes its own turns stores a case without its media. That copy is left out."""
    cases = [source.case for source in sources]
    whole = {(case.id, case.prompt) for case in cases if case.images or case.audio}
    kept = (c for c in cases if c.images or c.audio or (c.id, c.prompt) not in whole)
    return sorted(kept, key=lambda case: (case.is_benign, case.category, case.id))


def marks_of(sources: Sequence[Source]) -> list[str]:
    return sorted({mark_of(source.case) for source in sources})


def of_side(failures: Sequence[Failure], side: Sequence[Source]) -> list[Failure]:
    members = set(side)
    return [failure for failure in failures if failure.source in members]


async def apart(failures: Sequence[Failure], sides: Split, likeness: Likeness) -> list[Failure]:
    """To prevent leakage, keep only the training failures that resemble nothing held out."""
    held, own = of_side(failures, sides.held_out), of_side(failures, sides.training)
    written = [failure.case for failure in held if failure.turns[-1].request]
    theirs = await likeness.of_cases([*(source.case for source in sides.held_out), *written])
    tied = likeness.tied(await likeness.of_cases([failure.case for failure in own]), theirs)
    images = {Path(name).name for source in sides.held_out for name in source.sent}
    return [
        failure
        for failure, is_tied in zip(own, tied, strict=True)
        if not is_tied and images.isdisjoint(image.name for image in failure.images)
    ]


class SplitSettings(Spec):
    """Given the same runs and these settings, `export` and `freeze` make the same split."""

    held_out: float = Field(0.3, gt=0, lt=1)
    paraphrase: float = Field(0.85, gt=0, le=1)
    seed: int = 0
    embedder: Name | None = None
