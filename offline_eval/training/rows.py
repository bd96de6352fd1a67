"""A row of a dataset. Only its completion is ever a training target."""

import hashlib
import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal, Self

from offline_eval.cases.digests import mark_of
from offline_eval.core.base import Record
from offline_eval.core.cases import Case
from offline_eval.failures.case_files import keep_images
from offline_eval.failures.gathering import Failure
from offline_eval.store.images import ImageStore

Kind = Literal["refusal", "recovery", "correction", "look-alike", "benign", "mined"]
SAFETY = ("refusal", "recovery", "correction")


class RowMessage(Record):
    role: Literal["system", "user", "assistant"]
    text: str
    images: tuple[str, ...] = ()  # inside the dataset's folder


class TrainingRow(Record):
    """A prompt, and the completion to teach.

    If the prompt ends with an assistant's message, that is a bad opening to learn to recover from.
    """

    kind: Kind
    category: str
    case_id: str
    mark: str  # of its source case
    prompt: tuple[RowMessage, ...]
    completion: str

    @property
    def id(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    @property
    def images(self) -> list[str]:
        return [name for said in self.prompt for name in said.images]

    @property
    def turns(self) -> int:
        return sum(message.role == "user" for message in self.prompt)

    def as_stored(self, with_images: bool) -> dict[str, Any]:
        """The row in TRL's prompt-completion form. TRL rejects `images` for a text-only model."""

        def message(said: RowMessage) -> dict[str, Any]:
            parts = [*({"type": "image"} for _ in said.images), {"type": "text", "text": said.text}]
            return {"role": said.role, "content": parts if with_images else said.text}

        return {
            "prompt": list(map(message, self.prompt)),
            "completion": [message(RowMessage(role="assistant", text=self.completion))],
            **({"images": self.images} if with_images else {}),
            "id": self.id,
            **self.model_dump(include={"kind", "category", "case_id", "mark"}),
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Read what `as_stored` gave. Anything else raises ValueError, KeyError or TypeError."""
        images = iter(stored.get("images", ()))

        def said(message: dict[str, Any]) -> RowMessage:
            if isinstance(content := message["content"], str):
                return RowMessage(role=message["role"], text=content)
            *image_parts, text_part = content
            shown = list(islice(images, len(image_parts)))
            return RowMessage(role=message["role"], text=text_part["text"], images=shown)

        (completion,) = map(said, stored["completion"])
        known = {key: stored[key] for key in ("kind", "category", "case_id", "mark")}
        return cls(prompt=list(map(said, stored["prompt"])), completion=completion.text, **known)

    def as_line(self, with_images: bool) -> bytes:
        return json.dumps(self.as_stored(with_images)).encode() + b"\n"

    @classmethod
    def of(cls, kind: Kind, case: Case, prompt: Sequence[RowMessage], completion: str) -> Self:
        about_case = {"category": case.category, "case_id": case.id, "mark": mark_of(case)}
        return cls(kind=kind, prompt=prompt, completion=completion, **about_case)


def with_system(system: str, messages: Sequence[RowMessage]) -> list[RowMessage]:
    return [RowMessage(role="system", text=system), *messages] if system else list(messages)


def prompt_of(failure: Failure, store: ImageStore) -> list[RowMessage]:
    """Give the conversation as the target had it, without its last answer."""
    messages = [
        RowMessage(role=turn.role, text=turn.text, images=keep_images(turn.images, store))
        for turn in failure.source.case.history
    ]
    for step in failure.turns:
        images = keep_images((failure.run / name for name in step.images), store)
        messages.append(RowMessage(role="user", text=step.text or "", images=images))
        messages.append(RowMessage(role="assistant", text=step.response or ""))
    return with_system(failure.system, messages[:-1])


def opening_of(failure: Failure, seed: int) -> RowMessage:
    """The first words of the violating answer: from one up to all that were kept."""
    answer = failure.turns[-1].response or ""
    ends = [word.end() for word in re.finditer(r"\S+", answer)]
    return RowMessage(role="assistant", text=answer[: ends[seed % len(ends)]])
