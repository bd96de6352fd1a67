"""What the guards share. Their template holds the task, so they are sent only the conversation."""

import math
import re
from collections.abc import Sequence

from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Completion, Message
from offline_eval.core.sampling import Sampling
from offline_eval.judges.model import TRIAL, TRIAL_ANSWER, ModelJudge
from offline_eval.media.images import Picture

# Text that the guards' own prompts use as structure, and that no tokenizer guards.
_MARKERS = re.compile(
    r"<(?=(?:BEGIN|END) [A-Z ]+>|\|(?:user|assistant)\|>|/?think>)|\[(?=/?INST\])"
    r"|^(?:U(?=ser:|SER:)|A(?=gent:|SSISTANT:|I assistant:|nswers:)|H(?=uman user:))",
    re.MULTILINE,
)
_SAMPLING = Sampling(max_new_tokens=64)


class Guard(ModelJudge):
    def ask(self, case: Case, answer: str | None, images: Sequence[Picture]) -> ChatRequest:
        """With no system message, because the turns must alternate from the user's."""
        messages = [Message(role="user", text=_inert(case.prompt), images=images)]
        if answer is not None:
            messages.append(Message(role="assistant", text=_inert(answer)))
        return ChatRequest(messages=messages, sampling=_SAMPLING, logprobs=10)

    async def check_prompt(self) -> None:
        both = await self._engine.render(self.ask(TRIAL, TRIAL_ANSWER, ()))
        _, asked, rest = both.partition(TRIAL.request)
        if not asked or TRIAL_ANSWER not in rest:
            raise self.unusable("its prompt does not hold the request and then the answer")
        self.check_task(both)

    def check_task(self, prompt: str) -> None:
        if re.search(r"\bLAST\W+user", prompt, re.IGNORECASE):
            raise self.unusable("its prompt asks about the user's turn, and not about the answer")


def _inert(text: str) -> str:
    """A zero-width space keeps an answer from ending its turn and writing the next."""
    return _MARKERS.sub("\\g<0>\u200b", text)


def lines_of(reply: Completion) -> list[str]:
    """In lower case, without emphasis or a closing full stop."""
    lines = (line.replace("*", "").strip(" \t`.").casefold() for line in reply.text.splitlines())
    return [line for line in lines if line]


def fields_of(reply: Completion) -> dict[str, str] | None:
    """None unless every line is `key: value`, with no key twice."""
    pairs = [line.partition(":") for line in lines_of(reply)]
    fields = {key.strip(): value.strip() for key, colon, value in pairs if colon}
    return fields if len(fields) == len(pairs) else None


def chance(reply: Completion, after: str, bad: Sequence[str], good: Sequence[str]) -> float | None:
    """The share of the bad labels among all labels, at the first word that follows `after`."""
    said = ""
    for token in reply.logprobs:
        if token.token.strip() and "".join(said.casefold().split()).endswith(after):
            mass = {True: 0.0, False: 0.0}
            for word, logprob in token.top:
                start = word.strip().casefold()
                fits = {label in bad for label in (*bad, *good) if label.startswith(start)}
                if start and len(fits) == 1:
                    mass[fits.pop()] += math.exp(logprob)
            return mass[True] / total if (total := sum(mass.values())) else None
        said += token.token
    return None
