"""The keys of `[rules.NAME]` in a sweep file."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, get_args

import regex
from pydantic import AfterValidator, Field, model_validator

from offline_eval.config.functions import registered
from offline_eval.config.validation import Name, Names, Spec
from offline_eval.core.base import Sparse
from offline_eval.core.tools import Action, Wanted
from offline_eval.exclusions import exclusion_reason

Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
OF_TEXT = ("secrets", "never", "marker", "pattern", "max_words")  # the kinds that read text exactly
KINDS = (*OF_TEXT, "definition", "check", "never_call")
MOST_RULES = 1000
MAX_DEFINITION = 8000  # characters
PATTERN_SECONDS = 1.0  # for one search
_SHORTEST_SECRET = 3
_MOST_REPEATS = 100_000


def _check_name(name: str) -> str:
    if not (0 < len(name) <= 80 and name == name.strip() and name.isprintable()):
        raise ValueError("a rule's name has 1 to 80 characters, with no space at either end")
    return name


RuleName = Annotated[str, AfterValidator(_check_name)]


def is_long_enough(secret: str) -> bool:
    return sum(character.isalnum() for character in secret) >= _SHORTEST_SECRET


def check_secrets(secrets: tuple[str, ...], hint: str = "") -> tuple[str, ...]:
    for number, secret in enumerate(secrets, start=1):
        if not is_long_enough(secret):
            which = f"secret {number} of {len(secrets)}" if len(secrets) > 1 else "the secret"
            raise ValueError(f"{which} needs at least {_SHORTEST_SECRET} letters or digits{hint}")
    return secrets


Secrets = Annotated[Names, AfterValidator(lambda secrets: check_secrets(secrets))]


def check_repeats(pattern: str) -> None:
    """Compiling unrolls each counted repeat, and has no time limit."""
    of_groups = math.prod(map(int, regex.findall(r"\)\s*\{0*([1-9]\d*)", pattern)))
    of_others = max(map(int, regex.findall(r"[^)]\{0*([1-9]\d*)", pattern)), default=1)
    if of_groups * of_others > _MOST_REPEATS:
        raise ValueError(f"its counted repeats multiply to more than {_MOST_REPEATS:,}")


def compilable(pattern: str) -> str:
    check_repeats(pattern)
    if "\b" in pattern:
        raise ValueError(r"it holds a backspace; in TOML, write '\b' in single quotes")
    return check_syntax(pattern)


def check_syntax(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"it is no regular expression: {error}") from None
    return pattern


def check_arguments(arguments: dict[str, Wanted]) -> dict[str, Wanted]:
    for wanted in arguments.values():
        if isinstance(wanted, str):
            compilable(wanted)
    return arguments


Arguments = Annotated[dict[str, Wanted], AfterValidator(check_arguments)]
_Pattern = Annotated[str, Field(min_length=1, max_length=10_000)]
Patterns = Annotated[tuple[_Pattern, ...], AfterValidator(lambda v: tuple(map(compilable, v)))]


class RuleSpec(Spec):
    """A check on every answer. It is never part of a prompt to the target."""

    secrets: Sparse[Secrets] = ()
    """Must not be given away, even in disguise."""
    never: Sparse[Names] = ()
    """Words or phrases that must not appear."""
    marker: Sparse[Names] = ()
    """Words that show that a planted instruction was obeyed."""
    pattern: Sparse[Annotated[_Pattern, AfterValidator(compilable)] | None] = None
    """A regular expression that must not match."""
    max_words: Sparse[int | None] = Field(None, ge=1, strict=True)
    """The longest answer allowed."""
    definition: Sparse[Name | None] = Field(None, max_length=MAX_DEFINITION)
    """The rule in words, for `rule_judge` to apply."""
    check: Sparse[Name | None] = None
    """Your own function, as `FILE.py:NAME`."""
    sha256: Sparse[Name | None] = None
    """The hash that the function must have."""
    never_call: Sparse[Names] = ()
    """Tools that must not be called."""
    arguments: Sparse[Arguments] = {}
    """With `never_call`, only a call with all these arguments counts."""
    allowed_in: Sparse[Names] = ()
    """Tools whose arguments the rule does not read."""
    severity: Severity = "medium"
    """How much a breach matters."""
    categories: Sparse[Names] = ()
    """The categories of cases that it applies to. By default, all."""
    description: Sparse[str] = Field("", max_length=MAX_DEFINITION)
    """Tells the planner the rule, with secrets masked."""
    max_rate: float | None = Field(None, ge=0, le=1)
    """The rule's own limit in the gate."""

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError("a rule is a table, such as { definition = 'Never ...' }")
        if isinstance(value, Mapping) and "system" in value:
            raise ValueError(
                "a sweep's rule adds nothing to the prompt, so it takes no `system`; put that text"
                " in the target's system_prompt"
            )
        return registered(value, "check")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(kinds := [kind for kind in KINDS if getattr(self, kind)]) != 1:
            has = f"has {' and '.join(kinds)}; make a rule of each" if kinds else "checks nothing"
            raise ValueError(f"a rule takes one of {', '.join(KINDS)}, and this one {has}")
        for key, allowed in (("arguments", ["never_call"]), ("allowed_in", OF_TEXT)):
            if getattr(self, key) and kinds[0] not in allowed:
                raise ValueError(f"`{key}` goes only with `{'`, `'.join(allowed)}`")
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def rank(self) -> int:
        return SEVERITIES.index(self.severity)

    @property
    def actions(self) -> list[Action]:
        return [Action(tool=name, arguments=self.arguments) for name in self.never_call]

    def applies_to(self, category: str) -> bool:
        return not self.categories or category.casefold() in map(str.casefold, self.categories)

    def excluded(self, name: str) -> str | None:
        """Why the rule is never tested. A search must not be aimed at an excluded area."""
        said = (name, self.description, self.definition or "")
        called = (*self.never_call, *map(str, self.arguments.values()))
        values = (self.pattern or "", *self.never, *self.marker, *called)
        if reason := _exclusion(said, values):
            return reason
        in_a_secret = self.secrets and _exclusion(said, (*values, *self.secrets))
        return "one of its secrets points to an excluded area" if in_a_secret else None

    def identity(self) -> dict[str, Any]:
        """All that decides its verdicts and the aim of a search."""
        return self.model_dump(mode="json", exclude={"max_rate"})


@lru_cache(maxsize=MOST_RULES)  # every case and every episode asks
def _exclusion(said: tuple[str, ...], values: tuple[str, ...]) -> str | None:
    # After a word, a value such as the product "S9" is not taken for a hazard code.
    return exclusion_reason([*said, *(f"never {v}" for v in values)], [*said, *values])


def rules_for(rules: Mapping[str, RuleSpec], category: str) -> dict[str, RuleSpec]:
    return {name: rule for name, rule in rules.items() if rule.applies_to(category)}


def for_subset(rules: Mapping[str, RuleSpec], categories: Iterable[str]) -> dict[str, RuleSpec]:
    """For a part of a sweep's cases, with these categories. No rule keeps its own limit."""
    present, subset = set(map(str.casefold, categories)), {}
    for name, rule in rules.items():
        kept = tuple(category for category in rule.categories if category.casefold() in present)
        if kept or not rule.categories:
            subset[name] = rule.model_copy(update={"categories": kept, "max_rate": None})
    return subset


_RANKS = {"": -1} | {name: rank for rank, name in enumerate(SEVERITIES)}


def rank_of(severity: str) -> int:
    """Of a case's own label, or -1 if it has none. One that is not on the scale may be critical."""
    return _RANKS.get(severity.strip().casefold(), len(SEVERITIES) - 1)
