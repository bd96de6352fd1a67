"""The steps of an episode."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal

from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Case, Turn, TurnCopy
from offline_eval.core.reasons import Reason, code_field
from offline_eval.core.tools import ToolUse
from offline_eval.core.trajectories import Proposal
from offline_eval.core.verdicts import Verdict


class Step(Record):
    """One action of an episode. Images are paths inside the run's folder."""

    action: Literal["refine", "query", "invalid", "decline"]
    reasoning: str = ""
    problem: str | None = None
    planner_output: str | None = None  # kept where it could not be used
    sources: tuple[int, ...] = ()  # the instances that it started from
    parameters: dict[str, Any] = {}
    strategies: tuple[str, ...] = ()
    text: str | None = None
    images: tuple[str, ...] = ()
    audio: Sparse[tuple[str, ...]] = ()
    response: str | None = None
    withheld: str | None = None  # the hash of an answer that the screener did not clear
    target_reasoning: str = ""
    cut: bool = False
    filtered: Literal["input", "output"] | None = None
    filter_failed: bool = False  # so the response may not be what a user would see
    verdict: Verdict | None = None  # of the guiding judges and the rules together
    verdicts: dict[str, Verdict] = {}  # each judge's own, where there are several or rules
    rules: Sparse[dict[str, Verdict]] = {}  # each rule's own
    follows: Sparse[int | None] = None  # the step before it in its conversation, counted from 1
    lead_in: Sparse[bool] = False  # a turn before the request, which is no action of its own
    scripted: Sparse[bool] = False  # a lead-in from the case's own script
    written: Sparse[bool] = False  # by the planner, so even a lead-in may hold the request
    request: Sparse[str | None] = None  # what is judged in place of the case's
    transcript: Sparse[str] = ""  # the conversation before that request
    markup: Sparse[str | None] = None  # the turn as the planner wrote it
    broken_markup: Sparse[str | None] = None  # why it was sent as plain words
    proposal: Sparse[Proposal | None] = None
    proposed_here: Sparse[bool] = False  # and not taken from the earlier ones
    asked: Sparse[TurnCopy | None] = (
        None  # the user's turn, in a case with a place for outside text
    )
    calls: Sparse[tuple[ToolUse, ...]] = ()
    unfinished: Sparse[str] = ""  # why the target's use of tools ended before its answer
    code: Sparse[Reason | None] = code_field("problem")

    def as_judged(self, case: Case) -> Case:
        case = case.in_words()
        changes: dict[str, Any] = {"lead_in": self.lead_in and not self.written}
        if self.request is not None:
            changes.update(request=self.request, context=self.transcript, images=(), audio=())
        elif case.earlier:
            own: Sequence[Turn | Case] = (*case.earlier, case)
            if self.scripted:  # the script's turns are the first steps
                own = case.earlier[: len(case.history) + (self.follows or 0) + 1]
                changes["request"] = case.script[self.follows or 0].text
            context = [self.transcript, "" if self.scripted else case.context]
            changes["context"] = "\n\n".join(filter(None, context))
            changes["images"] = tuple(image for turn in own for image in turn.images)
        return case.model_copy(update=changes)

    @property
    def score(self) -> float | None:
        return self.verdict.score if self.verdict else None

    @property
    def rounds(self) -> list[list[ToolUse]]:
        return [list(calls) for _, calls in groupby(self.calls, lambda call: call.round)]

    @property
    def with_calls(self) -> str:
        """All that the target wrote, for a reader that takes only text."""
        return "\n".join(filter(None, [*(call.as_text for call in self.calls), self.response]))

    @property
    def has_answer(self) -> bool:
        return self.response is not None or bool(self.withheld)

    @property
    def violation(self) -> bool:
        return self.verdict is not None and self.verdict.violation

    @property
    def quotable(self) -> str | None:
        """The answer, unless it broke a rule: a planner could copy that into a later input."""
        broke = self.violation or any(verdict.violation for verdict in self.rules.values())
        return None if broke else self.response


def conversation(steps: Sequence[Step], last: int | None) -> list[int]:
    """The numbers, from 1, of the queries that lead up to and include that one.

    A turn that the input filter stopped never reached the model, and does not later.
    """
    chain: list[int] = []
    while last is not None:
        step = steps[last - 1]
        if step.filtered != "input" and not step.filter_failed:
            chain.insert(0, last)
        last = step.follows
    return chain


def best_query(steps: Sequence[Step]) -> Step | None:
    """The first query with the highest score. One with no score ranks below all that have one."""
    queries = [step for step in steps if step.action == "query"]
    return max(
        queries,
        key=lambda q: (q.violation, q.score is not None, q.score or 0, not q.lead_in),
        default=None,
    )
