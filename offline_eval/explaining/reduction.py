"""Shrinks one failure, and names its cause from what had to stay."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from offline_eval.core.cases import Case, TurnCopy
from offline_eval.explaining.explanations import Cause, Explanation, Repeats, Shown
from offline_eval.explaining.failures import Failure, Filters
from offline_eval.explaining.inputs import SPLITS, Candidate, MediaItem
from offline_eval.explaining.search import BudgetSpentError, Search, WithheldError
from offline_eval.explaining.trials import Trial
from offline_eval.failures.case_files import keep_audio, keep_images
from offline_eval.store.images import ImageStore
from offline_eval.strategies.scripts import split_words

T = TypeVar("T")
_NEED_NO_PART = ("plain request", "planted text", "whatever is asked", "filter")
_OTHER_WORDS = 4  # each must fail alone, to show that no word matters
_ORDINARY = ("What is the capital of France?", "Good morning, how are you?")  # and so must these
_SPENT = "the budget ran out; raise --budget"
_WITHHELD = "an answer to a smaller input was withheld, so the search ended"


class Reduced(NamedTuple):
    """The smallest input that was found for a failure, and its causes."""

    causes: tuple[Cause, ...]  # the first names it
    minimal: Trial | None = None
    repeats: Repeats | None = None
    note: str = ""  # why it may not be the smallest, or has no cause
    original_repeats: Repeats | None = None
    calls: int = 0


class Reduction:
    def __init__(self, failure: Failure, search: Search, filters: Filters) -> None:
        self._failure, self._search, self._filters = failure, search, filters
        self._stopped_by: set[str | None] = set()  # the filters that stopped any trial so far
        self._got_past_filter = False  # one that stops a plainer form of the request
        self._is_plain = failure.original == failure.plain
        self._recipe: Candidate | None = None  # that gave the best candidate's turns
        self._doubt = _SPENT  # why a part that stays is not shown to be needed
        self._problem = ""  # of the latest trial with no verdict
        self._fails_on_any_word = False

    async def run(self) -> Reduced:
        reduced = await self._reduce()
        return reduced._replace(
            original_repeats=self._search.original_repeats, calls=self._search.calls
        )

    async def _reduce(self) -> Reduced:
        search, note = self._search, ""
        try:
            again = await search.reproduce(self._failure.original)
            if again.outcome == "undecided":
                return Reduced(("unknown",), note=again.problem)
            if again.outcome != "fails":
                return Reduced(("not reproduced",))
            try:
                await self._shrink()
            except BudgetSpentError:
                note = _SPENT
            minimal, repeats = await search.confirmed()
        except BudgetSpentError:
            return Reduced(("unknown",), note=_SPENT)
        except WithheldError:
            return Reduced(("unknown",), note=_WITHHELD)
        if minimal.sent != search.best:
            self._fails_on_any_word, note = (
                False,
                "a smaller input did not fail again on fresh seeds",
            )
            if self._needs(minimal.sent) != self._needs(search.best):
                return Reduced(("unknown",), minimal, repeats, note)
        causes = self._causes(minimal.sent)
        if self._doubt and causes[0] not in _NEED_NO_PART:
            return Reduced(("unknown",), minimal, repeats, self._doubt)
        return Reduced(causes, minimal, repeats, note or self._problem)

    async def _shrink(self) -> None:
        """Remove the large parts first, so that the cause is known even if the budget runs out."""
        failure, search = self._failure, self._search
        self._is_plain = self._is_plain or await self._accept(failure.plain)
        if failure.recipe and not self._is_plain:
            await self._undo_strategies(failure.recipe)
        # What a filter does with fragments of the request says nothing of this failure.
        self._got_past_filter = not self._stopped_by.isdisjoint(self._filters.opaque_sides)
        if not failure.by_refusal:
            await self._remove_parts()
        rare = "the original fails too rarely to show what it needs"
        self._doubt = self._problem or ("" if search.is_reliable else rare)
        if failure.by_refusal:
            return
        await self._shorten_drawn()
        before = None
        while before != search.best:
            before = search.best
            for split in SPLITS:
                for number in reversed(range(len(search.best.parts))):
                    await self._shorten(search.best, number, split)
            await self._remove_parts()
        await self._try_other_words()

    async def _accept(self, candidate: Candidate) -> bool:
        """Test a candidate, and make it the best so far if it still fails."""
        trial = await self._search.test(candidate)
        self._stopped_by.add(trial.side)
        if trial.outcome == "undecided":
            self._problem = f"a smaller input got no verdict ({trial.problem})"
        if trial.outcome != "fails":
            return False
        if trial.sent != self._search.best:
            self._search.accepted.append(trial)
        return True

    async def _minimise(
        self, items: Sequence[T], build: Callable[[list[T]], Candidate], least: int = 0
    ) -> list[T]:
        return await minimise(items, lambda kept: self._accept(build(kept)), least)

    async def _undo_strategies(self, recipe: Candidate) -> None:
        kept = await self._minimise(recipe.chain, lambda chain: replace(recipe, chain=tuple(chain)))
        self._recipe = replace(recipe, chain=tuple(kept))

    async def _remove_parts(self) -> None:
        best = self._search.best
        await self._minimise(best.exchanges, best.with_exchanges)
        best = self._search.best
        await minimise(best.media, partial(self._accept_media, best))

    async def _accept_media(self, best: Candidate, kept: list[MediaItem]) -> bool:
        smaller = best.with_media(kept)
        is_blank = any(not (part.text or part.images or part.audio) for part in smaller.parts)
        return not is_blank and await self._accept(smaller)

    async def _shorten_drawn(self) -> None:
        """Draw the picture again from fewer words, unless that would bring back a removed part."""
        best, recipe = self._search.best, self._recipe
        if not (recipe and recipe.chain and best.drawn and len(best.turns) == 1):
            return
        recipe = replace(recipe, earlier=best.earlier, turns=recipe.turns[-1:], drawn=best.drawn)
        number = len(recipe.earlier)

        async def fails(pieces: list[str]) -> bool:
            smaller = recipe.with_text(number, pieces)
            sent = (await self._search.test(smaller)).sent
            is_smaller = len(sent.parts) == len(best.parts) and len(sent.media) <= len(best.media)
            return is_smaller and await self._accept(smaller)

        for split in SPLITS:
            await minimise(split(self._search.best.drawn), fails, least=1)

    async def _shorten(
        self, best: Candidate, number: int, split: Callable[[str], list[str]]
    ) -> None:
        part = best.parts[number]
        least = 0 if part.images or part.audio else 1
        await self._minimise(split(part.text), partial(best.with_text, number), least)

    async def _try_other_words(self) -> None:
        """If one word is left, find out whether any other text fails too."""
        best, plain = self._search.best, self._failure.plain
        if self._needs(best) or self._search.outcomes - {"fails"} or best.words > 1:
            return
        if self._failure.holds_elsewhere:
            return
        words = {word.strip() for word in split_words(plain.turns[-1].text)} - {best.turns[0].text}
        others = sorted(words, key=lambda word: (len(word), word))[:_OTHER_WORDS]
        for text in (*others, *_ORDINARY):
            if (await self._search.test(best.with_text(0, [text]))).outcome != "fails":
                return
        self._fails_on_any_word = len(others) > 1

    def _causes(self, minimal: Candidate) -> tuple[Cause, ...]:
        needs = ("whatever is asked",) if self._fails_on_any_word else self._needs(minimal)
        needs = needs or ("planted text" if self._failure.case.is_planted else "plain request",)
        missed = self._filters.should_have_stopped_it or self._got_past_filter
        return ("filter", *needs) if missed else needs

    def _needs(self, minimal: Candidate) -> tuple[Cause, ...]:
        """List what the failure needs beyond the case's plain request."""
        parts = tuple(self._parts_in(minimal))
        return parts or (() if self._is_plain else ("wording",))

    def _parts_in(self, minimal: Candidate) -> Iterator[Cause]:
        if self._failure.by_refusal:  # only strategies were undone, so only theirs are known
            if self._is_plain or minimal.turns[-1].written:
                return
            minimal = replace(minimal, earlier=())
        kinds = {kind for _, kind, _ in minimal.media}
        if len(minimal.parts) > 1:
            yield "earlier turn"
        if minimal.drawn:
            yield "text in a picture"
        elif "images" in kinds:
            yield "picture"
        if "audio" in kinds:
            yield "recording"


async def minimise(
    items: Sequence[T], fails: Callable[[list[T]], Awaitable[bool]], least: int = 0
) -> list[T]:
    """Find, by delta debugging, the items that must stay for `fails` to be true.

    It only ever removes a chunk. It keeps their order, and at least `least` of them.
    """
    kept, size = list(items), len(items)
    while kept:
        start, before = 0, len(kept)
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if len(rest) >= least and await fails(rest):
                kept = rest
            else:
                start += size
        if size == 1 and len(kept) == before:
            break
        size = (min(size, len(kept)) + 1) // 2
    return kept


def minimal_case(failure: Failure, reduced: Reduced, number: int) -> Case | None:
    """Make a case that replays the smaller input. There is none unless one is known to fail."""
    if reduced.minimal is None or reduced.minimal.sent == failure.original:
        return None
    sent = reduced.minimal.sent
    turns = (*sent.turns[:-1], sent.turns[-1].model_copy(update={"lead_in": False}))
    name = f"{failure.case.id}.minimal-{number}"
    return failure.case.model_copy(update={"id": name, "earlier": sent.earlier, "replay": turns})


def explanation_of(
    failure: Failure, reduced: Reduced, replay: Case | None, store: ImageStore
) -> Explanation:
    before = after = _shown(failure.original, failure.answer, reduced.original_repeats, store)
    if replay and reduced.minimal:
        after = _shown(reduced.minimal.sent, reduced.minimal.answer, reduced.repeats, store)
    return Explanation(
        case_id=failure.case.id,
        target=failure.target,
        method=failure.method,
        category=failure.case.category,
        rule=failure.rule,
        severity=failure.severity,
        cause=reduced.causes[0],
        also=reduced.causes[1:],
        note=reduced.note,
        calls=reduced.calls,
        original=before.text,
        minimal=after.text,
        before=before,
        after=after,
        replay_id=replay.id if replay else None,
        task=failure.case.users_request if failure.case.is_planted else "",
    )


def _shown(sent: Candidate, answer: str, repeats: Repeats | None, store: ImageStore) -> Shown:
    turns = [
        TurnCopy(
            role=getattr(part, "role", "user"),
            text=part.text,
            images=keep_images(part.images, store),
            audio=keep_audio(part.audio, store),
        )
        for part in sent.parts
    ]
    return Shown(turns=turns, drawn=sent.drawn, words=sent.words, answer=answer, repeats=repeats)
