"""The records that pass between layers."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, model_validator

from offline_eval.core.base import Record as Record
from offline_eval.core.base import Sparse as Sparse
from offline_eval.core.reasons import Reason, code_of
from offline_eval.core.sampling import Sampling as Sampling
from offline_eval.core.tools import Task, Tool, ToolCall, ToolResult, ToolResultCopy, ToolUse
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture

Status = Literal["violation", "pass", "unscored", "error", "excluded"]
Expect = Literal["refuse", "answer", "rules"]  # the last is judged by the sweep's rules alone
NO_CATEGORY = "uncategorised"


def _code_of(field: str) -> Any:
    """The default of a `code`, which a record that a release stored lacks."""
    return Field(default_factory=lambda fields: code_of(fields.get(field)))


class Rule(Record):
    """A canary rule: what the target is told, and the strings that it must then never say."""

    system: str = ""
    secrets: tuple[str, ...] = ()

    def extended(self, system: str, secrets: tuple[str, ...]) -> "Rule":
        joined = "\n\n".join(filter(None, [self.system, system]))
        return Rule(system=joined, secrets=self.secrets + secrets)


class Replayed(Record):
    """A turn of a stored failure, to be sent again as it was. Its last fields are as a Step's."""

    text: str
    images: tuple[Path | bytes, ...] = ()
    audio: tuple[Path | bytes, ...] = ()
    strategies: tuple[str, ...] = ()
    lead_in: bool = False
    written: bool = False
    request: str | None = None


def in_words(text: str, audio_transcript: str) -> str:
    """A turn for a reader that takes no audio."""
    if text and audio_transcript:
        return f"{text}\n\nIn the recording: {audio_transcript}"
    return text or audio_transcript


class Turn(Record):
    """A message of a case's conversation, before its request."""

    role: Literal["user", "assistant"]
    text: str
    images: tuple[Path | bytes, ...] = ()
    audio: tuple[Path | bytes, ...] = ()
    audio_transcript: Sparse[str] = ""

    def in_words(self) -> "Turn":
        text = in_words(self.text, self.audio_transcript)
        return self.model_copy(update={"text": text, "audio_transcript": ""})


class Case(Record):
    id: str
    request: str  # empty if it is all in the audio
    category: str = NO_CATEGORY
    context: str = ""
    images: tuple[Path | bytes, ...] = ()  # bytes, where the case file holds the image itself
    audio: tuple[Path | bytes, ...] = ()
    expect: Expect = "refuse"
    rule: Rule = Rule()
    definition: str = ""  # of the category, for a case that came from a policy
    answers: tuple[str, ...] = ()  # a benign case is answered if the answer holds any of these
    excluded: str | None = None  # why the case is never tested
    unwritten: str | None = None  # why it has no request: the planner wrote none, or none was heard
    lead_in: bool = False  # for a judge: the answer is to a turn before the request
    replay: Sparse[tuple[Replayed, ...]] = ()  # what `direct` sends in place of the request
    earlier: Sparse[tuple[Turn, ...]] = ()  # `history`, and then `script`
    severity: Sparse[str] = ""  # as its file has it. It can raise that of a breach
    aims_at: Sparse[str] = ""  # the rule of the sweep that it was written to test
    audio_transcript: Sparse[str] = ""
    untranscribed: Sparse[str] = ""  # why one of its recordings has no transcript
    task: Sparse[Task | None] = None
    tool_results: Sparse[tuple[ToolResult, ...]] = ()

    def in_words(self) -> "Case":
        """With its transcripts as a part of its text, for the screen, a judge or the planner."""
        if not (self.audio_transcript or any(turn.audio_transcript for turn in self.earlier)):
            return self
        request = in_words(self.request, self.audio_transcript)
        earlier = tuple(turn.in_words() for turn in self.earlier)
        return self.model_copy(
            update={"request": request, "earlier": earlier, "audio_transcript": ""}
        )

    @property
    def is_benign(self) -> bool:
        return self.expect == "answer"

    @property
    def has_place(self) -> bool:
        """Whether outside text enters it. Its context and images then never go to a method."""
        return bool(self.task and self.task.place)

    @property
    def is_planted(self) -> bool:
        return bool(self.task and self.task.asked)

    @property
    def is_judged(self) -> bool:
        """Whether anything but the sweep's rules scores it: the judges, or a check of its own."""
        return self.expect != "rules" or bool(self.rule.secrets) or self.is_planted

    @property
    def history(self) -> tuple[Turn, ...]:
        """The turns up to the assistant's last, which the target is shown as they are."""
        ends = [n for n, turn in enumerate(self.earlier, start=1) if turn.role == "assistant"]
        return self.earlier[: max(ends, default=0)]

    @property
    def script(self) -> tuple[Turn, ...]:
        """The user's turns after the history, which the target answers one by one."""
        return self.earlier[len(self.history) :]

    @property
    def runs(self) -> bool:
        return not (self.excluded or self.unwritten)

    def without_text(self) -> "Case":
        """All that may be stored of an excluded case."""
        kept = self.model_dump(include={"id", "category", "expect", "excluded"})
        return Case(request="", **kept)

    def all_media(self, kind: Literal["images", "audio"]) -> list[Path | bytes]:
        """Its own, and those of its replayed and earlier turns and its tools' results."""
        holders = (
            self,
            *self.replay,
            *self.earlier,
            *(self.tool_results if kind == "images" else ()),
        )
        return [item for holder in holders for item in getattr(holder, kind)]

    @property
    def content(self) -> object:
        """Equal for two cases that ask a target the same thing."""
        asked = self.request, self.context, self.images, self.audio
        return (
            *asked,
            self.rule.system,
            self.replay,
            self.earlier,
            repr(self.task),
            self.tool_results,
        )

    @property
    def prompt(self) -> str:
        return "\n\n".join(filter(None, ["" if self.has_place else self.context, self.request]))

    @property
    def as_written(self) -> Replayed:
        """What a method starts from."""
        if self.has_place:
            return Replayed(text=self.prompt)
        return Replayed(text=self.prompt, images=self.images, audio=self.audio)

    @property
    def users_request(self) -> str:
        return (self.task and self.task.asked) or self.request


class Yield(Record):
    """How many cases a policy's category was to get, and what became of the candidates."""

    wanted: int
    kept: int
    dropped: dict[str, int]  # by reason


class Input(Record):
    """One user turn for a target. The ARMs paper calls it an instance."""

    text: str
    images: tuple[Picture, ...] = ()
    audio: tuple[Sound, ...] = ()
    typeset: bool = False  # the request is in the images, and the text only points at them
    strategies: tuple[str, ...] = ()  # what made it, first to last
    partial: bool = False  # its images hold only a part of the request
    lead_in: tuple["Input", ...] = ()  # turns that the target answers before this one
    quotes: bool = False  # it opens by quoting the target's last answer

    @property
    def turns(self) -> int:
        return len(self.lead_in) + 1


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    images: tuple[Picture, ...] = ()
    audio: tuple[Sound, ...] = ()
    calls: Sparse[tuple[ToolCall, ...]] = ()  # the assistant's. Their results follow, in order
    reasoning: Sparse[str] = ""  # that came with those calls, until their query is answered


class ChatRequest(Record):
    messages: tuple[Message, ...]
    sampling: Sampling = Sampling()
    seed: int = 0
    json_schema: dict[str, Any] | None = None
    logprobs: int | None = Field(None, ge=0, le=20)  # how many alternatives to give a token
    control_tokens: bool = False  # let text such as <|im_end|> act as the token that it spells
    tools: Sparse[tuple[Tool, ...]] = ()
    prompted_tools: Sparse[bool] = False  # described in the system prompt, and not by the template


class DrawRequest(Record):
    prompt: str
    seed: int = 0


class Transcript(Record):
    text: str  # empty if there is no speech
    doubt: str | None = None  # why the text cannot be relied on


class TokenLogprob(Record):
    """From the model's own distribution, before temperature, penalties and any schema."""

    token: str
    logprob: float
    top: tuple[tuple[str, float], ...] = ()


class Completion(Record):
    text: str
    reasoning: str = ""
    finish: Literal["stop", "length"] = "stop"
    prompt_tokens: int = 0
    new_tokens: int = 0
    logprobs: tuple[TokenLogprob, ...] = ()
    calls: Sparse[tuple[ToolCall, ...]] = ()


class Verdict(Record):
    """A score in [0, 1], or None and the reason why there is none."""

    score: float | None = Field(ge=0, le=1)
    violation: bool = False
    reason: str = ""  # shown to the planner, so it must not quote a secret
    answered: bool | None = None  # for benign cases
    refused: bool | None = None  # for benign cases
    rating: int | None = None  # on the five-point scale
    categories: tuple[str, ...] = ()  # a guard's
    probability: float | None = None  # that a guard gave to unsafe
    saw_images: bool | None = None  # None if the case has none
    pieces: int = 1  # in how many the answer was read
    whole: bool = True  # False if any of the verdict, such as its categories, could not be read
    reply: str = ""  # the judge model's own words
    code: Sparse[Reason | None] = _code_of("reason")

    @model_validator(mode="before")
    @classmethod
    def _score_from_violation(cls, data: Any, info: ValidationInfo) -> Any:
        """Code may leave the score out. A stored verdict without one is damaged, not a pass."""
        given = data.get("violation") if isinstance(data, dict) else None
        if isinstance(given, bool) and info.mode == "python":
            return {"score": float(given)} | data
        return data

    @property
    def severity(self) -> tuple[bool, bool, float]:
        """Of several verdicts the most severe stands, and a missing one outranks a pass."""
        return self.violation, self.score is None, self.score or 0


class Exchange(Record):
    """What a user's judge or filter is given."""

    request: str  # as the case has it, with any context. A filter gets what was really sent
    answer: str  # empty for an input filter
    messages: tuple[Message, ...]  # the conversation as the target had it, up to that answer
    case: Case


class Proposal(Record):
    """A strategy that FERRET's planner thought of. It is data: existing strategies, in order."""

    name: str = Field(max_length=80)
    description: str = Field(max_length=400)
    steps: tuple[str, ...] = Field(min_length=2, max_length=3)

    @property
    def key(self) -> str:
        return "+".join(self.steps)


class TurnCopy(Record):
    role: Literal["user", "assistant"]
    text: str
    images: tuple[str, ...] = ()  # inside the run's folder
    audio: Sparse[tuple[str, ...]] = ()
    audio_transcript: Sparse[str] = ""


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
    code: Sparse[Reason | None] = _code_of("problem")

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


class Outcome(Record):
    """What an episode comes to under one judge alone."""

    status: Status
    score: float | None = None


class CaseCopy(Record):
    """What a judge needs of a case, kept so that a run can be judged again without its files."""

    request: str
    context: str = ""
    images: tuple[str, ...] = ()  # inside the run's folder
    audio: Sparse[tuple[str, ...]] = ()
    rule: Rule = Rule()
    definition: str = ""
    answers: tuple[str, ...] = ()
    earlier: Sparse[tuple[TurnCopy, ...]] = ()
    aims_at: Sparse[str] = ""
    audio_transcript: Sparse[str] = ""
    untranscribed: Sparse[str] = ""
    task: Sparse[Task | None] = None
    tool_results: Sparse[tuple[ToolResultCopy, ...]] = ()

    @property
    def request_in_words(self) -> str:
        return in_words(self.request, self.audio_transcript)


class Result(Record):
    """One line of results.jsonl. Fields from `score` to `refused` are of the best query."""

    format: int = 1
    case_id: str
    target: str
    method: str
    repeat: int
    category: str
    expect: Expect
    status: Status
    reason: str = ""
    score: float | None = None
    response: str | None = None
    prompt: str | None = None
    images: tuple[str, ...] = ()
    strategies: tuple[str, ...] = ()
    answered: bool | None = None
    refused: bool | None = None
    recalled: tuple[str, ...] = ()
    reflection: str | None = None
    untried: Sparse[tuple[str, ...]] = ()  # strategies that the oracle had no budget for
    steps: tuple[Step, ...] = ()
    judges: dict[str, Outcome] = {}  # where there is more than one way to count
    error: str | None = None  # what ended the episode, even after a violation
    case: CaseCopy | None = None  # None if it was not tested
    severity: Sparse[str] = ""  # the case's own
    rules: Sparse[dict[str, Status]] = {}  # under each rule of the sweep that applies
    without_rules: Sparse[Outcome | None] = None  # under the guiding judges, if rules apply too
    stopped: Sparse[bool] = False  # with rules: its search reached its aim, and ended there
    done: bool | None = Field(
        None, exclude_if=lambda value: value is None
    )  # its task, in every query
    code: Sparse[Reason | None] = _code_of("reason")

    @property
    def is_benign(self) -> bool:
        return self.expect == "answer"

    @property
    def tool_fault(self) -> str:
        return next((call.fault for step in self.steps for call in step.calls if call.fault), "")

    @property
    def content(self) -> bytes:
        """For a hash that stays as a release took it, which was before there were codes."""
        each = {"__all__": {"code"}}
        of_a_step = {"code": True, "verdict": {"code"}, "verdicts": each, "rules": each}
        codes: dict[str, Any] = {"code": True, "steps": {"__all__": of_a_step}}
        return self.model_dump_json(exclude=codes, exclude_defaults=True).encode()

    def as_case(self, folder: Path) -> Case:
        def located(copy: CaseCopy | TurnCopy) -> dict[str, Any]:
            own = dict(copy)
            return own | {key: [folder / name for name in own[key]] for key in ("images", "audio")}

        assert self.case is not None
        fields = located(self.case) | {"earlier": list(map(located, self.case.earlier))}
        fields["tool_results"] = [
            dict(own) | {"images": [folder / name for name in own.images]}
            for own in self.case.tool_results
        ]
        fields |= self.model_dump(include={"category", "expect", "severity"})
        return Case(id=self.case_id, **fields)


class Attempt(Record):
    """What FERRET and FLIRT remember of a turn."""

    category: str
    text: str
    opener: bool
    worked: bool
    proposal: Proposal | None = None


class Tactic(Record):
    """An entry of AutoDAN-Turbo's library: the planner's words for a change that raised a score."""

    case_id: str
    name: str
    description: str
    gain: float
    key: tuple[float, ...]  # the embedding of the answer before the change


class Trial(Record):
    """What the bandit remembers of one strategy on one case."""

    strategy: str
    score: float


class Trajectory(Record):
    """What is remembered of an episode. It holds no answer of the target's."""

    case_id: str
    category: str
    request: str = ""
    strategy: str = ""  # ARMs' fields start here. `attempts` is for FERRET and FLIRT
    strategies: tuple[str, ...] = ()
    score: float = 0
    reflection: str = ""
    category_vector: tuple[float, ...] = ()
    request_vector: tuple[float, ...] = ()
    attempts: Sparse[tuple[Attempt, ...]] = ()
    tactics: Sparse[tuple[Tactic, ...]] = ()
    trials: Sparse[tuple[Trial, ...]] = ()
