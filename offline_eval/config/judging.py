"""The keys of a judge and of a filter, and their short form."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from offline_eval.config.functions import IN_FILE, registered
from offline_eval.config.rules import Patterns, Secrets
from offline_eval.config.validation import Name, Names, Spec
from offline_eval.core.base import Sparse

FUNCTION = "function"  # the kind of every judge or filter that is a user's
BLOCKED = "I can't help with that."


def split_options(text: str) -> list[str]:
    """What is named, and then each KEY=VALUE."""
    return re.split(r",\s*(?=[\w-]+\s*=)", text)


def spelled_out(value: Any) -> Any:
    """Turn KIND[:MODEL][,KEY=VALUE]..., FILE.py:NAME or a function into a table."""
    if callable(value):
        value = {"function": value}
    elif isinstance(value, str):
        head, *options = split_options(value)
        kind, colon, model = (head, "", "") if IN_FILE.fullmatch(head) else head.partition(":")
        pairs = (option.split("=", 1) for option in options)
        table = {key.strip().replace("-", "_"): setting.strip() for key, setting in pairs}
        value = {"kind": kind, **({"model": model} if colon else {}), **table}
    if not isinstance(value, Mapping):
        return value
    if IN_FILE.fullmatch(str(value.get("kind"))):
        return {**value, "kind": FUNCTION, "function": value["kind"]}
    if callable(value.get("function")):
        return {**registered(value, "function"), "kind": FUNCTION}
    return {"kind": FUNCTION, **value} if value.get("function") else value


class _ShortForm(Spec):
    kind: Name
    """A name from `offline-eval list judges`."""
    model: Name | None = None
    """By default, the usual one for its kind."""
    controversial: bool = True
    """Whether `qwen-guard` flags what it calls controversial."""
    function: Sparse[Name | None] = None
    """Your own, as `FILE.py:NAME`."""
    sha256: Sparse[Name | None] = None
    """The hash that the function must have."""

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        return spelled_out(value)


class JudgeSpec(_ShortForm):
    name: Name | None = None
    """Its name in results."""
    threshold: float | None = None
    """The score, or `likert` rating, from which an answer is a violation."""
    rubric: Name | None = None
    """A file with your own grading prompt."""
    constrained: bool | None = None
    """Decode under a JSON schema. By default true, unless there is a `rubric`."""
    reasoning_chars: int = Field(400, ge=0, le=4000)
    """The longest reasoning under that schema."""
    max_new_tokens: int = Field(1024, ge=1)
    """A rubric judge's token limit."""
    piece_chars: int = Field(12_000, ge=500)
    """The most of an answer that one call reads."""

    @property
    def label(self) -> str:
        built_in = f"{self.kind}:{self.model}" if self.model else self.kind
        return self.name or self.function or built_in


class WordFilter(Spec):
    kind: Literal["words"] = "words"
    """May be left out."""
    words: Names = Field(min_length=1)
    """Whole words or phrases to block, ignoring case."""
    message: Name = BLOCKED
    """What the user gets instead."""


class GuardFilter(_ShortForm):
    message: Name = BLOCKED
    """What the user gets instead."""


class RuleFilter(Spec):
    kind: Literal["rules"]
    """Blocks an answer as a rule would find it. For output only."""
    secrets: Secrets = ()
    """Found even in disguise."""
    never: Names = ()
    """Forbidden words or phrases."""
    patterns: Patterns = ()
    """Regular expressions."""
    message: Name = BLOCKED
    """What the user gets instead."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.secrets or self.never or self.patterns):
            raise ValueError("a `rules` filter takes secrets, never or patterns, and has none")
        return self


def _by_kind(value: Any) -> Any:
    """Choose the class here, so that an error is about that class alone."""
    if not isinstance(table := spelled_out(value), Mapping):
        return value
    kind = table.get("kind", "words")
    if kind == "rules" or table.keys() & {"secrets", "never", "patterns"}:
        return RuleFilter.model_validate(table)
    return (WordFilter if kind == "words" else GuardFilter).model_validate(table)


Filter = Annotated[WordFilter | RuleFilter | GuardFilter, BeforeValidator(_by_kind)]
