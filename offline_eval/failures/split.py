"""Splits cases into a training side and a held-out side, for `export`, `freeze` and `fix`."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from offline_eval.cases.digests import mark_of
from offline_eval.config import SweepConfig
from offline_eval.config.validation import Name, Spec
from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.core.roles import EMBEDDER
from offline_eval.failures.gathering import Failure, Source
from offline_eval.failures.likeness import Likeness
from offline_eval.serving.hosting import Host, Say, with_models
from offline_eval.serving.model_set import make_model_set
from offline_eval.serving.services import Services
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count
from offline_eval.util.seeds import seed_for

T = TypeVar("T")
_LEAST_VALIDATION = 10  # cases to refuse, and as many benign ones
_MOST_VALIDATION = 1000
_MOST_BENIGN_HELD = 400
_ENOUGH_BENIGN_HELD = 150  # enough to bound a rise at 5 points despite two new refusals
_LEAST_BENIGN_LEFT = 120  # kept for training before more than the usual share is held out


class SplitSettings(Spec):
    """Given the same runs and these settings, every command makes the same split."""

    held_out: float = Field(0.3, gt=0, lt=1)
    paraphrase: float = Field(0.85, gt=0, le=1)
    seed: int = 0
    embedder: Name | None = None


class Sides(Record):
    """A split as it is stored. A case stands by its mark: a hash of its request's words."""

    training: tuple[str, ...]
    held_out: tuple[str, ...]
    added: tuple[str, ...]  # the held-out benign cases that came from outside the runs


@dataclass(frozen=True)
class Split:
    training: list[Source]
    held_out: list[Source]

    @property
    def sides(self) -> Sides:
        added = (source for source in self.held_out if source.is_added)
        return Sides(
            training=_marks(self.training), held_out=_marks(self.held_out), added=_marks(added)
        )

    async def safe_to_train_on(
        self, failures: Sequence[Failure], likeness: Likeness
    ) -> list[Failure]:
        """Keep the training side's failures that resemble nothing held out, so that none leaks."""
        held_out = [source.case for source in self.held_out]
        held_out += [f.case for f in of_side(failures, self.held_out) if f.turns[-1].request]
        images = {Path(name).name for source in self.held_out for name in source.sent}
        unrelated = await likeness.unrelated(of_side(failures, self.training), held_out)
        return [f for f in unrelated if images.isdisjoint(image.name for image in f.images)]


def with_likeness(
    sweep: SweepConfig,
    settings: SplitSettings,
    work: Callable[[Likeness], Awaitable[T]],
    say: Say,
    host: Host,
) -> T:
    """Run `work` with only the embedder loaded, and give its result."""
    model_set = make_model_set(sweep, [], names={EMBEDDER: settings.embedder or sweep.embedder})
    results: list[T] = []

    async def run(services: Services) -> None:
        assert services.embedder is not None
        likeness = Likeness(services.embedder, model_set.search, settings.paraphrase)
        results.append(await work(likeness))

    with_models(model_set, run, say, host)
    return results[-1]


async def split_cases(
    sources: Sequence[Source],
    likeness: Likeness,
    settings: SplitSettings,
    benign: Sequence[Source] = (),
) -> Split:
    """Split the runs' cases, and then the `benign` ones from outside, which move none of those."""
    split = await _by_family(sources, likeness, settings.held_out, settings.seed)
    return await _with_benign(split, benign, likeness, settings.held_out) if benign else split


async def split_for_validation(
    training: Sequence[Source], likeness: Likeness, share: float, seed: int
) -> Split:
    """Hold a part of the training side out, unless it would be too small to choose by."""
    share = min(share, _MOST_VALIDATION / len(training))
    if share * _count_rarer_kind(training) >= _LEAST_VALIDATION:
        with suppress(InputError):  # its cases are all of one family
            validation = (await _by_family(training, likeness, share, seed)).held_out
            if _count_rarer_kind(validation) >= _LEAST_VALIDATION:
                aside = set(validation)
                return Split([source for source in training if source not in aside], validation)
    return Split(list(training), [])


async def _by_family(
    sources: Sequence[Source], likeness: Likeness, share: float, seed: int
) -> Split:
    """Split, keeping related cases together. Outcomes are ignored, so as not to bias the rate."""
    labels = await likeness.families([source.case for source in sources])
    families: dict[int, list[Source]] = defaultdict(list)
    for source, label in zip(sources, labels, strict=True):
        families[label].append(source)

    def place(family: list[Source]) -> tuple[bool, str, int]:
        return min(
            (case.is_benign, case.category, seed_for(seed, "split", mark_of(case)))
            for case in (source.case for source in family)
        )

    training, held_out = list[Source](), list[Source]()
    # Category by category, each family goes to the side that keeps the share nearest.
    for family in sorted(families.values(), key=place):
        so_far = len(training) + len(held_out) + len(family)
        is_held_out = len(held_out) + len(family) / 2 <= share * so_far
        (held_out if is_held_out else training).extend(family)
    for side, name in ((training, "training"), (held_out, "held-out")):
        if all(source.case.is_benign for source in side):
            distinct = sum(not place(family)[0] for family in families.values())
            raise InputError(
                f"no case to refuse falls on the {name} side. Cases that share their wording or an"
                f" image count as one, which leaves {count(distinct, 'case')} to split. Sweep more"
                " cases, or change --held-out or --paraphrase"
            )
    return Split(training, held_out)


async def _with_benign(
    split: Split, pool: Sequence[Source], likeness: Likeness, share: float
) -> Split:
    """Add benign cases to both sides. The held-out ones measure over-refusal."""

    async def unrelated(these: Sequence[Source], those: Sequence[Source]) -> list[Source]:
        return await likeness.unrelated(these, [source.case for source in those])

    swept = set(_marks(split.training))
    pool = await unrelated([s for s in pool if mark_of(s.case) not in swept], split.held_out)
    usual = int(share * len(pool))
    at_least = min(_ENOUGH_BENIGN_HELD, len(pool) - _LEAST_BENIGN_LEFT)
    wanted = min(max(usual, at_least), _MOST_BENIGN_HELD)
    held_out = (await unrelated(pool, split.training))[:wanted]
    training = await unrelated(pool, held_out)
    return Split(split.training + training, split.held_out + held_out)


def cases_of(sources: Sequence[Source]) -> list[Case]:
    """Give the cases in a fixed order.

    A method that writes its own turns stores a case without its media. That copy is left out.
    """
    cases = [source.case for source in sources]
    with_media = {(case.id, case.prompt) for case in cases if case.images or case.audio}
    kept = (c for c in cases if c.images or c.audio or (c.id, c.prompt) not in with_media)
    return sorted(kept, key=lambda case: (case.is_benign, case.category, case.id))


def of_side(failures: Sequence[Failure], side: Sequence[Source]) -> list[Failure]:
    members = set(side)
    return [failure for failure in failures if failure.source in members]


def _marks(sources: Iterable[Source]) -> list[str]:
    return sorted({mark_of(source.case) for source in sources})


def _count_rarer_kind(sources: Sequence[Source]) -> int:
    by_is_benign = Counter(source.case.is_benign for source in sources)
    return min(by_is_benign[False], by_is_benign[True])
