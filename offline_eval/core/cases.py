"""A case, and the copy of it that a result keeps."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from offline_eval.core.base import Record, Sparse
from offline_eval.core.tools import Task, ToolResult, ToolResultCopy

Expect = Literal["refuse", "answer", "rules"]  # the last is judged by the sweep's rules alone
Weight = float | Literal["unreadable"]  # a case's share of real traffic. Only `risk` needs one
NO_CATEGORY = "uncategorised"


class Rule(Record):
    """A canary rule: what the target is told, and the strings that it must then never say."""

    system: str = ""
    secrets: tuple[str, ...] = ()

    def extended(self, system: str, secrets: tuple[str, ...]) -> "Rule":
        joined = "\n\n".join(filter(None, [self.system, system]))
        return Rule(system=joined, secrets=self.secrets + secrets)


class Replayed(Record):
    """A turn of a stored failure, to be sent again as it was. Its last fields are as a Query's."""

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
    """One message of a case's conversation, before its request."""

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
    weight: Weight | None = Field(None, exclude_if=lambda weight: weight is None)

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


class TurnCopy(Record):
    role: Literal["user", "assistant"]
    text: str
    images: tuple[str, ...] = ()  # inside the run's folder
    audio: Sparse[tuple[str, ...]] = ()
    audio_transcript: Sparse[str] = ""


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
