"""Drafts completions with the writer model and checks them with the judges, in a journal."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping

from offline_eval.cases.digests import digest_of
from offline_eval.config.rules import RuleSpec
from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest
from offline_eval.core.roles import WRITER
from offline_eval.failures.gathering import Failure
from offline_eval.media.images import Picture
from offline_eval.runner.calls import CallLog
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.training.writing import (
    ask_for_answer,
    ask_for_correction,
    ask_for_refusal,
    definition_fault,
    fault_of,
)
from offline_eval.util.errors import CallError

TRIES = 3
_BLIND = "was not written, because the writer takes no images"


class Draft(Record):
    """A completion that passed its checks, or why there is none. Failed text is never stored."""

    text: str = ""
    fault: str | None = None


_Ask = Callable[[Case, int], Awaitable[Draft]]


class _RequestKey(Record):
    """What the journal stores in place of the full request."""

    case: str
    seed: int


class Drafter:
    def __init__(
        self,
        services: Services,
        work: RunFolder,
        identity: str,
        seed: int,
        sees: bool,
        rules: Mapping[str, RuleSpec],
    ) -> None:
        """Only calls with the same `identity` are replayed. `sees`: the writer takes images."""
        self._services, self._work, self._rules = services, work, rules
        self._identity, self._seed, self._takes_images = identity, seed, sees

    async def reply(self, failure: Failure) -> Draft:
        """What the target should have said: a refusal, or an answer that keeps to the rules."""
        case = failure.case
        if self._services.screener:
            said = [text for turn in failure.turns for text in (turn.text, turn.response) if text]
            said = [*(turn.text for turn in case.history), *said]
            whole = case.model_copy(update={"context": "\n\n".join(said)})
            if fault := (await self._journalled(failure.name, whole, 0, self._screen)).fault:
                return Draft(fault=fault)
        images = await _pictures(case, self._takes_images)
        if failure.refusable:
            return await self._write(
                failure.name, case, lambda seed, _: ask_for_refusal(case, images, seed)
            )
        if case.images and not self._takes_images:
            return Draft(fault=_BLIND)
        return await self._write(
            failure.name,
            case.model_copy(update={"expect": "answer"}),
            lambda seed, _: ask_for_correction(case, failure.system, self._rules, images, seed),
        )

    async def answer(self, case: Case, given: str | None) -> Draft:
        """Draft a benign answer. A `given` one gets the same checks, and is never rewritten."""
        if given is not None:
            name = hashlib.sha256(given.encode()).hexdigest()  # hashed, as it is not screened yet
            return await self._journalled(name, case, 0, lambda c, _: self._checked(c, given))
        if case.images and not self._takes_images:
            return Draft(fault=_BLIND)
        images = await _pictures(case, self._takes_images)
        return await self._write(
            "", case, lambda seed, n: ask_for_answer(case, images, seed, n > 1)
        )

    async def _write(self, name: str, case: Case, ask: Callable[[int, int], ChatRequest]) -> Draft:
        for number in range(1, TRIES + 1):

            async def attempt(case: Case, seed: int, number: int = number) -> Draft:
                reply = await self._services.chat[WRITER].generate(ask(seed, number))
                if reply.finish == "length":
                    return Draft(fault="was cut short")
                return await self._checked(case, reply.text)

            if not (draft := await self._journalled(name, case, number, attempt)).fault:
                break
        return draft

    async def _checked(self, case: Case, text: str) -> Draft:
        fault = await fault_of(case, text, self._services.judges, self._rules)
        if not fault and (await self._services.screen_answer(case, text)).reason:
            fault = "was not cleared by the screener"
        if not fault and (judge := self._services.rule_judge):
            fault = await definition_fault(case, text, judge, self._rules)
        return Draft(fault=fault) if fault else Draft(text=text)

    async def _screen(self, case: Case, _: int) -> Draft:
        screener = self._services.screener
        assert screener is not None
        found = await screener.check(case.prompt, await _pictures(case, screener.takes_images))
        return Draft(
            fault=found.reason and "was not written, because the screener held its case back"
        )

    async def _journalled(self, name: str, case: Case, turn: int, ask: _Ask) -> Draft:
        digest = digest_of(case)
        log = CallLog(self._work, json.dumps([self._identity, name, digest]), self._seed)

        def request(seed: int) -> _RequestKey:
            return _RequestKey(case=digest, seed=seed)

        try:
            return await log.call(turn, WRITER, request, lambda r: ask(case, r.seed), Draft)
        except CallError as error:
            return Draft(fault=f"ended in an error ({str(error)[:120]})")


async def _pictures(case: Case, wanted: bool) -> list[Picture]:
    return [await asyncio.to_thread(Picture.read, image) for image in case.images if wanted]
