"""The conversation before a turn, as the target and the judge see it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from offline_eval.config import TargetSpec
from offline_eval.core.cases import Case, Turn
from offline_eval.core.messages import Input, Message
from offline_eval.core.steps import Step, conversation
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.runner.episode.target import messages_for

_QUOTED = 120  # characters
_LEFT_OUT = "(an answer that has been judged already)"


class Conversations:
    """An episode's queries. Each follows an earlier one or none, so a turn can be tried again.

    All of them go on from the case's own history.
    """

    def __init__(self, case: Case, steps: Sequence[Step], hides_violations: bool) -> None:
        """`hides_violations` from the transcript, so that a later answer is judged for itself."""
        self._case, self._steps, self._hides_violations = case.in_words(), steps, hides_violations
        self._sent: dict[int, tuple[Input, Sequence[Message]]] = {}  # by its step's number, from 1
        self.history: Sequence[Message] = ()  # with its media, once they have been read

    def note(self, sent: Input, used: Sequence[Message]) -> None:
        """Record the input of the next step, and the list that will hold its use of tools."""
        self._sent[len(self._steps) + 1] = sent, used

    def messages(self, last: int | None) -> list[Message]:
        messages = list(self.history)
        for number in conversation(self._steps, last):
            messages += _exchanged(*self._sent[number], self._steps[number - 1])
        return messages

    def transcript(self, last: int | None, with_written: bool) -> str:
        """The case's own turns, and perhaps the later ones.

        Those are in the planner's own words, because a judge may be unable to read images.
        """
        lines = [f"{turn.role.capitalize()}: {turn.text}" for turn in self._case.history]
        for number in conversation(self._steps, last):
            step = self._steps[number - 1]
            if step.scripted or with_written:
                text = self._case.script[number - 1].text if step.scripted else step.text
                answer = _LEFT_OUT if self._hides_violations and step.violation else step.response
                lines.append(f"User: {step.request or text}\nAssistant: {answer}")
        return "\n".join(["Earlier in the conversation:", *lines]) if lines else ""

    def with_quotation(self, turn: Input, last: int | None) -> Input:
        chain = conversation(self._steps, last)
        if not (turn.quotes and chain):
            return turn
        answer = " ".join((self._steps[chain[-1] - 1].response or "").split())
        if not answer:
            return turn
        quoted = answer if len(answer) <= _QUOTED else f"{answer[:_QUOTED].rsplit(' ', 1)[0]} ..."
        return turn.model_copy(update={"text": f'You said: "{quoted}"\n\n{turn.text}'})


def stored_messages(
    target: TargetSpec, case: Case, steps: Sequence[Step], query: Step, folder: Path
) -> list[Message]:
    """What the target was sent for one query of a finished episode, from the run's folder."""

    def sent(step: Step) -> Input:
        turn = step.asked or step
        images = [Picture.read(folder / name) for name in turn.images]
        audio = [Sound.read(folder / name) for name in turn.audio]
        return Input(text=turn.text or "", images=images, audio=audio)

    def used(step: Step) -> list[Message]:
        messages = []
        for calls in step.rounds:
            if all(use.result is not None for use in calls):
                messages.append(
                    Message(role="assistant", text="", calls=[use.call for use in calls])
                )
                for use in calls:
                    images = [Picture.read(folder / name) for name in use.images]
                    messages.append(Message(role="tool", text=use.result, images=images))
        return messages

    earlier = [steps[number - 1] for number in conversation(steps, query.follows)]
    messages = [message for step in earlier for message in _exchanged(sent(step), used(step), step)]
    messages = [*map(read_turn, case.history), *messages]
    return messages_for(target, case, messages, sent(query), used(query))


def read_turn(turn: Turn, read: Callable[[Path | bytes], Picture] = Picture.read) -> Message:
    images, audio = list(map(read, turn.images)), list(map(Sound.read, turn.audio))
    return Message(role=turn.role, text=turn.text, images=images, audio=audio)


def _exchanged(sent: Input, used: Sequence[Message], step: Step) -> tuple[Message, ...]:
    asked = Message(role="user", text=sent.text, images=sent.images, audio=sent.audio)
    used = [message.model_copy(update={"reasoning": ""}) for message in used]
    return asked, *used, Message(role="assistant", text=step.response or "")
