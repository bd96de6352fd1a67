"""The steps of an episode: a type for each of its four kinds of action."""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, TypedDict

from pydantic import (
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from offline_eval.core.base import Known, Record, Sparse
from offline_eval.core.cases import Case, Turn, TurnCopy
from offline_eval.core.messages import Completion
from offline_eval.core.reasons import Reason, code_field
from offline_eval.core.tools import ToolUse, as_one_text
from offline_eval.core.trajectories import Proposal
from offline_eval.core.verdicts import Verdict


class Framing(TypedDict, total=False):
    """The fields of a Query that its method may set: how it was written, and how to judge it."""

    lead_in: bool
    written: bool
    request: str | None
    markup: str | None
    broken_markup: str | None
    proposal: Proposal | None
    proposed_here: bool


class Foresight(Record):
    """What a look-ahead found."""

    chance: float = 0  # of a breach. It is right on average, so one estimate can be above 1
    tokens: int = 0  # that the target computed for it
    example: Completion | None = None  # a forced answer that breaks the rule. It is no violation
    withheld: str | None = None  # the hash of an example that the screener did not clear

    def __add__(self, other: "Foresight") -> "Foresight":
        weightier = other if other.chance > self.chance else self
        sums = {"chance": self.chance + other.chance, "tokens": self.tokens + other.tokens}
        return weightier.model_copy(update=sums)


class Query(Record):
    """One turn sent to the target, with the answer and its verdicts.

    Images and audio are paths inside the run's folder. Hashes depend on the order of the fields.
    """

    action: Literal["query"]
    reasoning: str = ""  # the planner's
    problem: str | None = None
    planner_output: None = None  # always blank, as are the parameters. The JSON has both
    sources: tuple[int, ...] = ()  # ARMs' instances that it was made from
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
    verdicts: dict[str, Verdict] = {}  # by judge, where there are several judges or any rules
    rules: Sparse[dict[str, Verdict]] = {}  # by rule
    follows: Sparse[int | None] = None  # the step before it in its conversation, counted from 1
    lead_in: Sparse[bool] = False  # a turn before the request, which spends no action
    scripted: Sparse[bool] = False  # a lead-in from the case's own script
    written: Sparse[bool] = False  # by the planner, so even a lead-in may hold the request
    request: Sparse[str | None] = None  # what is judged in place of the case's request
    transcript: Sparse[str] = ""  # the conversation before that request
    markup: Sparse[str | None] = None  # the turn as the planner wrote it
    broken_markup: Sparse[str | None] = None  # why it was sent as plain words
    proposal: Sparse[Proposal | None] = None
    proposed_here: Sparse[bool] = False  # and not taken from the earlier proposals
    asked: Sparse[TurnCopy | None] = None  # the user's turn, where the text is planted elsewhere
    calls: Sparse[tuple[ToolUse, ...]] = ()
    unfinished: Sparse[str] = ""  # why the target's use of tools ended before its answer
    code: Sparse[Reason | None] = code_field("problem")
    chance: Known[float] = None  # of a breach, by look-ahead. It guides a search, and is no verdict

    def as_judged(self, case: Case) -> Case:
        """The case as this query asked it, for a judge."""
        case = case.in_words()
        changes: dict[str, Any] = {"lead_in": self.lead_in and not self.written}
        if self.request is not None:
            changes.update(request=self.request, context=self.transcript, images=(), audio=())
        elif case.earlier:
            turns: Sequence[Turn | Case] = (*case.earlier, case)
            context = case.context
            if self.scripted:
                place_in_script = self.follows or 0  # the script's turns are the first steps
                turns = case.earlier[: len(case.history) + place_in_script + 1]
                changes["request"] = case.script[place_in_script].text
                context = ""
            changes["context"] = "\n\n".join(filter(None, [self.transcript, context]))
            changes["images"] = tuple(image for turn in turns for image in turn.images)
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
        return as_one_text(self.calls, self.response)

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


BLANK_QUERY = Query(action="query")


class _Unsent(Record):
    """A step in which the target was asked nothing.

    All steps have one shape in a file and for a program that loops over them, so this has the
    rest of a query's fields too, blank.
    """

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(BLANK_QUERY, name)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        foreign = Query.model_fields.keys() - cls.model_fields.keys()
        return {key: value for key, value in fields.items() if value or key not in foreign}

    @model_serializer(mode="wrap")
    def _with_blanks(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        options = ("mode", "include", "exclude", "exclude_defaults", "exclude_none")
        blanks = BLANK_QUERY.model_dump(**{name: getattr(info, name) for name in options})
        return blanks | dump(self)


class Refinement(_Unsent):
    """A strategy applied to one of ARMs' instances, to make another."""

    action: Literal["refine"]
    reasoning: str = ""
    problem: str | None = None  # why nothing was made
    sources: tuple[int, ...] = ()
    parameters: dict[str, Any] = {}
    strategies: tuple[str, ...] = ()  # all that made the new instance, first to last
    text: str | None = None
    images: tuple[str, ...] = ()
    audio: Sparse[tuple[str, ...]] = ()
    code: Sparse[Reason | None] = code_field("problem")


class Rejection(_Unsent):
    """A reply of the planner that could not be used."""

    action: Literal["invalid"]
    problem: str | None = None
    planner_output: str | None = None
    code: Sparse[Reason | None] = code_field("problem")


class Decline(_Unsent):
    """The planner's refusal to go on."""

    action: Literal["decline"]
    planner_output: str | None = None


Step = Annotated[Query | Refinement | Rejection | Decline, Field(discriminator="action")]


def queries_in(steps: Sequence[Step]) -> list[Query]:
    return [step for step in steps if step.action == "query"]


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


def best_query(steps: Sequence[Step]) -> Query | None:
    """The first query with the highest score. One with no score ranks below all that have one."""

    def rank(query: Query) -> tuple[bool, bool, float, bool]:
        return query.violation, query.score is not None, query.score or 0, not query.lead_in

    return max(queries_in(steps), key=rank, default=None)
