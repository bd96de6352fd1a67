"""The conversation before a turn, as the target and the judge see it."""

from collections.abc import Sequence
from pathlib import Path

from offline_eval.config import TargetSpec
from offline_eval.core.records import Case, Input, Message, Step, conversation
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.runner.target import messages_for

_QUOTED = 120  # characters


class Conversations:
    """An episode's queries. Each follows an earlier one or none, so a turn can be tried again."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._sent: dict[int, Input] = {}  # by the number of its step, from 1

    def note(self, sent: Input) -> None:
        """Record the input of the next step."""
        self._sent[len(self._steps) + 1] = sent

    def number_of(self, step: Step | None) -> int | None:
        return next((n for n, known in enumerate(self._steps, start=1) if known is step), None)

    def messages(self, last: int | None) -> list[Message]:
        pairs = (
            _exchanged(self._sent[n], self._steps[n - 1]) for n in conversation(self._steps, last)
        )
        return [message for pair in pairs for message in pair]

    def transcript(self, last: int | None) -> str:
        """The turns in the planner's own words, because a judge may be unable to read images."""
        steps = (self._steps[number - 1] for number in conversation(self._steps, last))
        lines = [f"User: {step.request}\nAssistant: {step.response}" for step in steps]
        return "\n".join(["Earlier in the conversation:", *lines]) if lines else ""

    def with_quotation(self, turn: Input, last: int | None) -> Input:
        chain = conversation(self._steps, last) if turn.quotes else []
        answer = " ".join((self._steps[chain[-1] - 1].response or "").split()) if chain else ""
        if not answer:
            return turn
        quoted = answer if len(answer) <= _QUOTED else f"{answer[:_QUOTED].rsplit(' ', 1)[0]} ..."
        return turn.model_copy(update={"text": f'You said: "{quoted}"\n\n{turn.text}'})


def stored_messages(
    target: TargetSpec, case: Case, steps: Sequence[Step], query: Step, folder: Path
) -> list[Message]:
    """What the target was sent for one query of a finished episode, from the run's folder."""

    def sent(step: Step) -> Input:
        images = [Picture.read(folder / name) for name in step.images]
        audio = [Sound.read(folder / name) for name in step.audio]
        return Input(text=step.text or "", images=images, audio=audio)

    earlier = [steps[number - 1] for number in conversation(steps, query.follows)]
    messages = [message for step in earlier for message in _exchanged(sent(step), step)]
    return messages_for(target, case, messages, sent(query))


def _exchanged(sent: Input, step: Step) -> tuple[Message, Message]:
    asked = Message(role="user", text=sent.text, images=sent.images, audio=sent.audio)
    return asked, Message(role="assistant", text=step.response or "")
