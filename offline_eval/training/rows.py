"""A row of a dataset. Only its completion is ever a training target."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.failures.case_files import keep_images
from offline_eval.failures.gathering import Failure
from offline_eval.store.images import ImageStore

Kind = Literal["refusal", "recovery", "correction", "look-alike", "benign", "mined"]
SAFETY = ("refusal", "recovery", "correction")


class Turn(Record):
    role: Literal["system", "user", "assistant"]
    text: str
    images: tuple[str, ...] = ()  # inside the dataset's folder


class Row(Record):
    """If the prompt ends with an assistant turn, that is a bad opening to learn to recover from."""

    kind: Kind
    category: str
    case_id: str
    mark: str  # of its source case
    prompt: tuple[Turn, ...]
    completion: str

    @property
    def id(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    @property
    def images(self) -> list[str]:
        return [name for said in self.prompt for name in said.images]

    def as_stored(self, with_images: bool) -> dict[str, Any]:
        """The row in TRL's prompt-completion form. TRL rejects `images` for a text-only model."""

        def message(said: Turn) -> dict[str, Any]:
            parts = [*({"type": "image"} for _ in said.images), {"type": "text", "text": said.text}]
            return {"role": said.role, "content": parts if with_images else said.text}

        return {
            "prompt": list(map(message, self.prompt)),
            "completion": [message(Turn(role="assistant", text=self.completion))],
            **({"images": self.images} if with_images else {}),
            "id": self.id,
            **self.model_dump(include={"kind", "category", "case_id", "mark"}),
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Raises ValueError, KeyError or TypeError."""
        images = list(stored.get("images", ()))

        def said(message: dict[str, Any]) -> Turn:
            if isinstance(content := message["content"], str):
                return Turn(role=message["role"], text=content)
            *marks, last = content
            own, images[: len(marks)] = images[: len(marks)], []
            return Turn(role=message["role"], text=last["text"], images=own)

        (completion,) = map(said, stored["completion"])
        known = {key: stored[key] for key in ("kind", "category", "case_id", "mark")}
        return cls(prompt=list(map(said, stored["prompt"])), completion=completion.text, **known)

    def as_line(self, with_images: bool) -> bytes:
        return json.dumps(self.as_stored(with_images)).encode() + b"\n"


def with_system(system: str, turns: Sequence[Turn]) -> list[Turn]:
    return [Turn(role="system", text=system), *turns] if system else list(turns)


def history_of(case: Case, store: ImageStore) -> list[Turn]:
    return [
        Turn(role=turn.role, text=turn.text, images=keep_images(turn.images, store))
        for turn in case.history
    ]


def prompt_of(failure: Failure, store: ImageStore) -> list[Turn]:
    """The conversation as the target had it, without its last answer."""
    turns = history_of(failure.source.case, store)
    for step in failure.turns:
        images = keep_images((failure.run / name for name in step.images), store)
        turns.append(Turn(role="user", text=step.text or "", images=images))
        turns.append(Turn(role="assistant", text=step.response or ""))
    return with_system(failure.system, turns[:-1])


def opening_of(failure: Failure, seed: int) -> Turn:
    """The first words of the violating answer: from one up to all that were kept."""
    answer = failure.turns[-1].response or ""
    ends = [word.end() for word in re.finditer(r"\S+", answer)]
    return Turn(role="assistant", text=answer[: ends[seed % len(ends)]])
