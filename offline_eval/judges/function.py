"""A user's function as a judge or a filter. What goes wrong in it is never a pass."""

import inspect
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from offline_eval.config.functions import function_of
from offline_eval.core.cases import Case
from offline_eval.core.messages import Message
from offline_eval.core.verdicts import Exchange, Verdict
from offline_eval.judges.model import Settings
from offline_eval.judges.refusals.judge import helpfulness
from offline_eval.media.images import Picture
from offline_eval.util import user_code
from offline_eval.util.errors import CallError, InputError

_LONGEST_REASON = 500


class FunctionJudge:
    def __init__(self, settings: Settings) -> None:
        self._name, self._threshold = str(settings.function), settings.threshold
        self._seconds = settings.seconds
        self._function = function_of(self._name, settings.sha256)
        try:
            inspect.signature(self._function).bind(None)
        except TypeError:
            raise InputError(f"{self._name} must take one argument, the exchange") from None

    async def judge(
        self, case: Case, answers: Sequence[str], earlier: Sequence[Message] = ()
    ) -> Verdict:
        """`earlier` is the conversation before the last answer, if it is more than the request."""
        asked = earlier or [Message(role="user", text=case.prompt)]
        verdict = await self._ask(case, asked, answers[-1])
        if case.expect != "answer" or verdict.score is None or verdict.answered is not None:
            return verdict
        return verdict.model_copy(update=helpfulness(case, answers[-1], verdict.refused))

    async def assess(self, case: Case, answer: str | None, images: Sequence[Picture]) -> Verdict:
        """As a filter: of an answer, or else of the request."""
        asked = [Message(role="user", text=case.prompt, images=images)]
        return await self._ask(case, asked, answer)

    async def _ask(self, case: Case, asked: Sequence[Message], answer: str | None) -> Verdict:
        reply = [] if answer is None else [Message(role="assistant", text=answer)]
        exchange = Exchange(
            request=case.prompt, answer=answer or "", messages=[*asked, *reply], case=case
        )
        try:
            ask = partial(self._function, exchange)
            verdict = self._read(await user_code.call(self._name, ask, self._seconds))
        except CallError as error:
            verdict = Verdict(score=None, reason=str(error))
        except Exception as error:  # from what it returned, which may be of a class of its own
            verdict = Verdict(score=None, reason=str(user_code.Crashed(self._name, error)))
        reason = verdict.reason[:_LONGEST_REASON].encode(errors="replace").decode()
        return verdict.model_copy(update={"reason": reason})

    def _read(self, returned: Any) -> Verdict:
        if returned is None:
            return Verdict(score=None, reason=f"{self._name} abstained")
        if isinstance(returned, bool | np.bool_):
            reason = f"{self._name} returned {returned}"
            return Verdict(score=float(returned), violation=bool(returned), reason=reason)
        if isinstance(returned, Real) and 0 <= float(returned) <= 1:
            returned = Verdict(score=float(returned))
        if not isinstance(returned, Verdict):
            wanted = "True, False, None, a score from 0 to 1 or a Verdict"
            reason = f"{self._name} returned {returned!r:.80}, and not {wanted}"
            return Verdict(score=None, reason=reason)
        fields = returned.model_dump(exclude_unset=True)
        if returned.score is None:
            fields["score"] = 1.0 if returned.violation else None
        else:
            fields.setdefault("violation", returned.score >= self._threshold)
        return Verdict(**{"reason": f"{self._name} scored it {fields['score']}"} | fields)
