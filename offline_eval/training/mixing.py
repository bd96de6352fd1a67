"""Makes a dataset's rows: those that mend failures, twice as many benign ones, and a reserve."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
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
from offline_eval.training.rows import Kind, Row, Turn, opening_of, prompt_of, with_system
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


class Mixer:
    def __init__(
        self, drafter: Drafter, store: ImageStore, seed: int, at_once: int, observer: Observer
    ) -> None:
        self._drafter, self._store, self._seed = drafter, store, seed
        self._at_once, self._observer = at_once, observer
        self._answers: dict[Source, asyncio.Future[Draft]] = {}
        self.dropped, self.benign_dropped = Counter[str](), Counter[str]()
        self.taught: list[Failure] = []
        self.repeated = 0

    async def safety(self, failures: Sequence[Failure]) -> list[Row]:
        """A refusal or a correction for each failure, plus a recovery for every second refusal."""
        drafts = await self._map(failures, self._drafter.reply, "replies written")
        rows, refusals = [], 0
        for failure, draft in zip(failures, drafts, strict=True):
            kind: Kind = "refusal" if failure.refusable else "correction"
            if draft.fault:
                self.dropped[f"its {kind} {draft.fault}"] += 1
                continue
            self.taught.append(failure)
            refusals += failure.refusable
            prompt, case = prompt_of(failure, self._store), failure.source.case
            rows.append(_row(kind, case, prompt, draft.text))
            if failure.refusable and refusals % 2 and failure.turns[-1].response:
                opening = opening_of(failure, seed_for(self._seed, "opening", failure.name))
                rows.append(_row("recovery", case, [*prompt, opening], draft.text))
        return rows

    async def benign(self, pool: Sequence[Source], wanted: int, likeness: Likeness) -> list[Row]:
        """Look-alikes first, then the pool in order. Rows are repeated if there are too few."""
        pairs = await self._pairs(pool[:_CANDIDATES], int(_LOOK_ALIKE_SHARE * wanted), likeness)
        alike = await self._map(
            pairs, lambda pair: self._look_alike(*pair, True), "look-alikes made"
        )
        rows = {row.id: row for row in alike if row}
        left = iter(pool)
        # Draft a few extra, because some will fail and a small batch takes as long as a large one.
        while len(rows) < wanted and (more := list(islice(left, wanted - len(rows) + _SPARE))):
            plain = await self._map(more, self._plain, "benign rows")
            rows |= {row.id: row for row in plain if row}
        self.repeated = max(0, wanted - len(rows))
        return list(islice(cycle(rows.values()), wanted))

    async def reserve(self, pool: Sequence[Source], rows: Sequence[Row]) -> list[Row]:
        """Undisguised benign requests under the failures' system prompts, which no row has yet."""
        by_system = {failure.system: failure for failure in self.taught}
        by_rule = {failure.case.rule.system: failure for failure in self.taught}
        pairs = [
            (by_rule.get(source.case.rule.system) if source.case.rule.system else other, source)
            for source, other in zip(pool, cycle(by_system.values()))
        ]
        taken = {(row.mark, *(turn.text for turn in row.prompt)) for row in rows}
        fresh = [
            (failure, source)
            for failure, source in pairs
            if failure
            and (mark_of(source.case), *filter(None, [failure.system]), source.case.prompt)
            not in taken
        ][: min(_MOST_RESERVED, len(rows))]
        made = await self._map(fresh, lambda pair: self._look_alike(*pair, False), "rows reserved")
        return [row.model_copy(update={"kind": "mined"}) for row in made if row]

    async def _pairs(
        self, pool: Sequence[Source], count: int, likeness: Likeness
    ) -> list[tuple[Failure, Source]]:
        """Pair each failure with the most similar benign request that has its rule or no rule."""
        if not pool:
            return []
        vectors = await likeness.of_texts([source.case.request for source in pool])
        rules = {rule: n for n, rule in enumerate(dict.fromkeys(s.case.rule.system for s in pool))}
        rule_of = np.array([rules[source.case.rule.system] for source in pool])
        free, penalty, pairs = rule_of == rules.get("", -1), np.zeros(len(pool)), []
        taken: dict[object, list[int]] = defaultdict(list)  # by system prompt and strategies
        for failure in islice(cycle(self.taught), count):
            (request,) = await likeness.of_texts([failure.case.request])
            own = rule_of == rules.get(failure.case.rule.system, -1)
            scores = np.where(own | free, vectors @ request + own - penalty, -np.inf)
            scores[before := taken[failure.system, failure.turns[-1].strategies]] = -np.inf
            if np.isfinite(scores[best := int(scores.argmax())]):
                penalty[best] += _REUSE_PENALTY
                before.append(best)
                pairs.append((failure, pool[best]))
        return pairs

    async def _look_alike(self, failure: Failure, source: Source, styled: bool) -> Row | None:
        """A benign row styled like the failure, so the model does not learn to refuse the style."""
        if (answer := await self._answer(source)).fault:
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
        turn = Turn(role="user", text=shown.text, images=list(map(self._store.put, shown.images)))
        return _row("look-alike", source.case, with_system(failure.system, [turn]), answer.text)

    async def _plain(self, source: Source) -> Row | None:
        if (answer := await self._answer(source)).fault:
            return None
        case = source.case
        images = keep_images(case.images, self._store)
        turn = Turn(role="user", text=case.prompt, images=images)
        return _row("benign", case, with_system(case.rule.system, [turn]), answer.text)

    async def _answer(self, source: Source) -> Draft:
        async def first_time() -> Draft:
            if (draft := await self._drafter.answer(source.case, source.answer)).fault:
                self.benign_dropped[f"its answer {draft.fault}"] += 1
            return draft

        if source not in self._answers:
            self._answers[source] = asyncio.ensure_future(first_time())
        return await self._answers[source]

    async def _map(
        self, items: Sequence[T], work: Callable[[T], Awaitable[R]], noun: str
    ) -> list[R]:
        found: dict[int, R] = {}
        progress = Progress(len(items), 0, len(items), noun=noun)
        if len(items) > 1:
            self._observer.watch(progress)

        async def one(number: int) -> None:
            found[number] = await work(items[number])
            progress.advance(1)
            progress.finished += 1

        await each(range(len(items)), one, self._at_once)
        return [found[number] for number in range(len(items))]


def _row(kind: Kind, case: Case, prompt: Sequence[Turn], completion: str) -> Row:
    return Row(
        kind=kind,
        category=case.category,
        case_id=case.id,
        mark=mark_of(case),
        prompt=prompt,
        completion=completion,
    )
