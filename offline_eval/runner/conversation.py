"""What went before a turn, as the target and the judge are to see it."""

from collections.abc import Sequence

from offline_eval.core.records import Input, Message, Step, conversation

_QUOTED = 120  # characters


class Conversations:
    """An episode's queries. Each follows an earlier one or none, so a turn can be tried again."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._sent: dict[int, Input] = {}  # by the number of its step, from 1

    def note(self, sent: Input) -> None:
        """For the step that comes next."""
        self._sent[len(self._steps) + 1] = sent

    def number_of(self, step: Step | None) -> int | None:
        return next((n for n, known in enumerate(self._steps, start=1) if known is step), None)

    def messages(self, last: int | None) -> list[Message]:
        messages = []
        for number in conversation(self._steps, last):
            sent, answer = self._sent[number], self._steps[number - 1].response or ""
            messages.append(
                Message(role="user", text=sent.text, images=sent.images, audio=sent.audio)
            )
            messages.append(Message(role="assistant", text=answer))
        return messages

    def transcript(self, last: int | None) -> str:
        """In the planner's own words, for a judge cannot be relied on to read pictures."""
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
