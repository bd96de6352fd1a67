"""The kinds of filter that a target can have."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from offline_eval.config.judging import BLOCKED, GuardFilter, WordFilter, spelled_out
from offline_eval.config.rules import Secrets, compilable
from offline_eval.config.validation import Name, Names, Spec


class RuleFilter(Spec):
    kind: Literal["rules"]
    """Blocks an answer as a rule would find it. For output only."""
    secrets: Secrets = ()
    """Found even in disguise."""
    never: Names = ()
    """Forbidden words or phrases."""
    patterns: tuple[Annotated[str, Field(min_length=1, max_length=10_000)], ...] = ()
    """Regular expressions."""
    message: Name = BLOCKED
    """What the user gets instead."""

    @field_validator("patterns")
    @classmethod
    def _compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(compilable, patterns))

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
    is_of_rules = kind == "rules" or bool(table.keys() & {"secrets", "never", "patterns"})
    spec = RuleFilter if is_of_rules else WordFilter if kind == "words" else GuardFilter
    return spec.model_validate(table)


Filter = Annotated[WordFilter | RuleFilter | GuardFilter, BeforeValidator(_by_kind)]
