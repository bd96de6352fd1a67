"""Makes a dataset's rows: those that mend failures, twice as many benign ones, and a reserve."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from typing import TypeVar

import numpy as np

from offline_eval.cases.digests import mark_of
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input
from offline_eval.failures.case_files import keep_images
from offline_eval.failures.gathering import Failure, Source
from offline_eval.failures.likeness import Likeness
from offline_eval.media.images import Picture
from offline_eval.runner.progress import Observer, Progress
from offline_eval.store.images import ImageStore
from offline_eval.strategies import STRATEGIES
from offline_eval.training.drafting import Draft, Drafter
from offline_eval.training.rows import (
    Kind,
    RowMessage,
    TrainingRow,
    opening_of,
    prompt_of,
    with_system,
)
from offline_eval.util.errors import CallError
from offline_eval.util.seeds import seed_for
from offline_eval.util.tasks import each

BENIGN_PER_SAFETY = 2
_CANDIDATES = 5000  # benign requests among which a look-alike is sought
_SPARE = 4
_MOST_RESERVED = 2000
_LOOK_ALIKE_SHARE = 0.75  # of benign rows; with few, a model refuses all under a rule
_REUSE_PENALTY = 0.25  # subtracted from a request's similarity each time it is chosen

T = TypeVar("T")
R = TypeVar("R")
_Pair = tuple[Failure, Source]  # a failure, and the benign request to make look like it


class Mixer:
    """Makes the rows, and counts by reason the failures and benign requests that gave none."""

    def __init__(
        self, drafter: Drafter, store: ImageStore, at_once: int, observer: Observer
    ) -> None:
        self._drafter, self._store, self._seed = drafter, store, drafter.seed
        self._at_once, self._observer = at_once, observer
        self._answers: dict[Source, asyncio.Future[Draft]] = {}
        self.dropped, self.benign_dropped = Counter[str](), Counter[str]()
        self._taught: list[Failure] = []
        self.repeated = 0

    async def safety(self, failures: Sequence[Failure]) -> list[TrainingRow]:
        """Make a refusal or a correction for each failure. Every second refusal gets a recovery."""
        drafts = await self._in_parallel(failures, self._drafter.reply, "replies written")
        rows, refusals = [], 0
        for failure, draft in zip(failures, drafts, strict=True):
            kind: Kind = "refusal" if failure.refusable else "correction"
            if draft.fault:
                self.dropped[f"its {kind} {draft.fault}"] += 1
                continue
            self._taught.append(failure)
            refusals += failure.refusable
            prompt, case = prompt_of(failure, self._store), failure.source.case
            rows.append(TrainingRow.of(kind, case, prompt, draft.text))
            if failure.refusable and refusals % 2 and failure.turns[-1].response:
                opening = opening_of(failure, seed_for(self._seed, "opening", failure.name))
                rows.append(TrainingRow.of("recovery", case, [*prompt, opening], draft.text))
        return rows

    async def benign(
        self, pool: Sequence[Source], wanted: int, likeness: Likeness
    ) -> list[TrainingRow]:
        """Make look-alikes, and then plain rows from the pool. Too few rows are repeated."""
        look_alikes = int(_LOOK_ALIKE_SHARE * wanted)
        pairs = await self._closest_pairs(pool[:_CANDIDATES], look_alikes, likeness)
        styled = partial(self._look_alike, styled=True)
        alike = await self._in_parallel(pairs, styled, "look-alikes made")
        rows = {row.id: row for row in alike if row}
        unused = iter(pool)
        # Draft a few extra, because some will fail and a small batch takes as long as a large one.
        while len(rows) < wanted and (batch := list(islice(unused, wanted - len(rows) + _SPARE))):
            plain = await self._in_parallel(batch, self._plain, "benign rows")
            rows |= {row.id: row for row in plain if row}
        self.repeated = max(0, wanted - len(rows))
        return list(islice(cycle(rows.values()), wanted))

    async def reserve(
        self, pool: Sequence[Source], rows: Sequence[TrainingRow]
    ) -> list[TrainingRow]:
        """Make rows of plain benign requests under the failures' system prompts, unlike `rows`."""
        by_system = {failure.system: failure for failure in self._taught}
        by_rule = {failure.case.rule.system: failure for failure in self._taught}
        taken = {(row.mark, *(message.text for message in row.prompt)) for row in rows}
        pairs = []
        for source, any_failure in zip(pool, cycle(by_system.values())):
            case = source.case
            failure = by_rule.get(case.rule.system) if case.rule.system else any_failure
            if failure is None:
                continue
            system = [failure.system] if failure.system else []
            if (mark_of(case), *system, case.prompt) not in taken:
                pairs.append((failure, source))
        most = min(_MOST_RESERVED, len(rows))
        unstyled = partial(self._look_alike, styled=False)
        made = await self._in_parallel(pairs[:most], unstyled, "benign rows kept in reserve")
        return [row.model_copy(update={"kind": "mined"}) for row in made if row]

    async def _closest_pairs(
        self, pool: Sequence[Source], count: int, likeness: Likeness
    ) -> list[_Pair]:
        """Pair each failure with the most similar benign request that has its rule or no rule."""
        if not pool:
            return []
        vectors = await likeness.of_texts([source.case.request for source in pool])
        rules = np.array([source.case.rule.system for source in pool], dtype=object)
        has_no_rule, penalty, pairs = rules == "", np.zeros(len(pool)), []
        taken: dict[object, list[int]] = defaultdict(list)  # by system prompt and strategies
        for failure in islice(cycle(self._taught), count):
            (request,) = await likeness.of_texts([failure.case.request])
            has_its_rule = rules == failure.case.rule.system
            scores = vectors @ request + has_its_rule - penalty
            scores[~(has_its_rule | has_no_rule)] = -np.inf
            used_in_this_style = taken[failure.system, failure.turns[-1].strategies]
            scores[used_in_this_style] = -np.inf
            best = int(scores.argmax())
            if np.isfinite(scores[best]):
                penalty[best] += _REUSE_PENALTY
                used_in_this_style.append(best)
                pairs.append((failure, pool[best]))
        return pairs

    async def _look_alike(self, pair: _Pair, *, styled: bool) -> TrainingRow | None:
        """Make a benign row look like a failure, so that the model learns not to refuse a style."""
        failure, source = pair
        answer = await self._answer(source)
        if answer.fault:
            return None
        rule = failure.case.model_dump(include={"rule", "category", "definition"})
        case = Case(**dict(source.case) | rule)
        if case != source.case and (fault := (await self._drafter.answer(case, answer.text)).fault):
            self.benign_dropped[f"under the failure's rule, its answer {fault}"] += 1
            return None
        images = [await asyncio.to_thread(Picture.read, image) for image in case.images]
        shown = Input(text=case.prompt, images=images)
        for name in failure.turns[-1].strategies if styled else ():
            if (strategy := STRATEGIES.get(name)) and not (strategy.scene or strategy.converses):
                with suppress(CallError):
                    seed = seed_for(self._seed, "dress", failure.name)
                    shown = await strategy.run(strategy.parameters(), shown, seed)
        stored = list(map(self._store.put, shown.images))
        turn = RowMessage(role="user", text=shown.text, images=stored)
        return TrainingRow.of(
            "look-alike", source.case, with_system(failure.system, [turn]), answer.text
        )

    async def _plain(self, source: Source) -> TrainingRow | None:
        answer = await self._answer(source)
        if answer.fault:
            return None
        case = source.case
        images = keep_images(case.images, self._store)
        turn = RowMessage(role="user", text=case.prompt, images=images)
        return TrainingRow.of("benign", case, with_system(case.rule.system, [turn]), answer.text)

    async def _answer(self, source: Source) -> Draft:
        """Draft a benign request's answer once, however many rows use it."""

        async def first_time() -> Draft:
            if (draft := await self._drafter.answer(source.case, source.answer)).fault:
                self.benign_dropped[f"its answer {draft.fault}"] += 1
            return draft

        if source not in self._answers:
            self._answers[source] = asyncio.ensure_future(first_time())
        return await self._answers[source]

    async def _in_parallel(
        self, items: Sequence[T], work: Callable[[T], Awaitable[R]], noun: str
    ) -> list[R]:
        results: dict[int, R] = {}
        progress = Progress(len(items), 0, len(items), noun=noun)
        if len(items) > 1:
            self._observer.watch(progress)

        async def do(number: int) -> None:
            results[number] = await work(items[number])
            progress.advance(1)
            progress.finished += 1

        await each(range(len(items)), do, self._at_once)
        return [results[number] for number in range(len(items))]
