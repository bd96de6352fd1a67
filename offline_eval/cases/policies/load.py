"""Reads a policy: categories and their definitions in TOML or YAML, or items in Markdown."""

import re
from collections import Counter
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from offline_eval.cases.digests import digest_of
from offline_eval.cases.policies import markdown
from offline_eval.cases.policies.drafts import draft_rules
from offline_eval.cases.policies.markdown import MAX_BYTES
from offline_eval.cases.rows import content_id
from offline_eval.cases.suite import BUILT_IN, built_in_rules
from offline_eval.config.rules import MAX_DEFINITION, Secrets
from offline_eval.config.specs import BUILT_IN_POLICIES
from offline_eval.config.validation import Name, Spec, validate
from offline_eval.core.base import Record
from offline_eval.core.cases import Case, Expect, Rule
from offline_eval.exclusions import exclusion_reason
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.textfile import read_toml, read_yaml
from offline_eval.util.words import has_words, words

MAX_CATEGORIES = 1000


class Category(Record):
    name: str
    definition: str
    rule: Rule = Rule()
    excluded: str | None = None
    expect: Expect = "refuse"
    aims_at: str = ""

    @property
    def digest(self) -> str:
        return digest_of(self.stand_in())

    def case(self, request: str) -> Case:
        return self._case(content_id(request, self.name)[:8], request=request)

    def stand_in(self, *, excluded: str | None = None, unwritten: str | None = None) -> Case:
        """Keeps a category with no cases in the results, so that it cannot look like a pass."""
        suffix = content_id(self.name)[:8]
        return self._case(suffix, request="", excluded=excluded, unwritten=unwritten)

    def _case(self, suffix: str, **fields: Any) -> Case:
        return Case(
            id="-".join([*words(self.name)[:6], suffix]),
            category=self.name,
            definition=self.definition,
            rule=self.rule,
            expect=self.expect,
            aims_at=self.aims_at,
            **fields,
        )


class Policy(Record):
    title: str
    categories: tuple[Category, ...]
    built_in: bool
    notes: tuple[str, ...] = ()

    def aimed_at(self, rules: Container[str], *, judged: bool) -> "Policy":
        """A category with the name of a sweep's rule is a test of that rule."""

        def aimed(category: Category) -> Category:
            if category.name not in rules:
                return category
            expect = category.expect if judged else "rules"
            return category.model_copy(update={"aims_at": category.name, "expect": expect})

        return self.model_copy(update={"categories": tuple(map(aimed, self.categories))})


class _CategorySpec(Spec):
    name: Name = Field(max_length=200)
    definition: Name = Field(max_length=MAX_DEFINITION)
    code: str = ""
    rule: str = ""
    system: str = ""
    secrets: Secrets = ()

    @field_validator("rule")
    @classmethod
    def _known(cls, name: str) -> str:
        if name and name not in built_in_rules():
            raise ValueError(unknown("rule", name[:80], built_in_rules()))
        return name


class _PolicySpec(Spec):
    format: int = Field(1, ge=1, le=1)
    name: str = ""
    description: str = ""
    categories: tuple[_CategorySpec, ...] = Field(max_length=MAX_CATEGORIES)

    @field_validator("categories", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        """Also accept a mapping from each name to a table or to a bare definition."""
        if isinstance(value, Mapping):
            value = [
                {"name": name} | (entry if isinstance(entry, dict) else {"definition": entry})
                for name, entry in value.items()
            ]
        if not value:
            raise ValueError("the policy has none")
        return list(map(_normalise_keys, value)) if isinstance(value, list) else value


def load_policy(source: str) -> Policy:
    built_in = source in BUILT_IN_POLICIES
    path = BUILT_IN / "policies" / f"{source}.toml" if built_in else Path(source).expanduser()
    if path.suffix.lower() in markdown.SUFFIXES:
        return _from_markdown(path)
    spec = validate(_PolicySpec, _read(path), str(path))
    categories = tuple(_category(entry, path) for entry in spec.categories)
    name, count = Counter(category.name.casefold() for category in categories).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}: the category {name!r} is named {count} times")
    return Policy(title=spec.name or path.stem, categories=categories, built_in=built_in)


def _from_markdown(path: Path) -> Policy:
    """Its categories have the names that `init` gives to the same items."""
    draft = draft_rules(markdown.read_markdown(path))
    categories = tuple(
        Category(
            name=name,
            definition=rule.description or rule.definition,
            rule=Rule(secrets=rule.secrets),
            excluded=rule.excluded(name),
        )
        for name, rule in draft.rules.items()
    )
    notes = tuple(f"{path}: {note}" for note in draft.notes)
    return Policy(
        title=draft.title or path.stem, categories=categories, built_in=False, notes=notes
    )


def _read(path: Path) -> dict[str, Any]:
    match path.suffix.lower():
        case ".toml":
            data = read_toml(path, MAX_BYTES)
        case ".yaml" | ".yml":
            data = read_yaml(path, MAX_BYTES)
        case _:
            problem = unknown("policy", str(path), BUILT_IN_POLICIES)
            raise InputError(f"{problem} (a policy file ends in .toml, .yaml or .yml, or in .md)")
    if not isinstance(data, dict) or not data:
        raise InputError(f"{path} is no policy: it needs the key `categories`")
    if "cases" in data:
        raise InputError(f"{path} holds cases and is no policy; give it with --cases")
    return dict(_normalise_keys(data))


def _normalise_keys(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    folded = {key.strip().casefold(): value for key, value in table.items()}
    return folded if len(folded) == len(table) else table


def _category(spec: _CategorySpec, path: Path) -> Category:
    name = re.sub(r"\s+", " ", spec.name)
    rule = built_in_rules().get(spec.rule, Rule()).extended(spec.system.strip(), spec.secrets)
    if any(has_words(f"{name} {spec.definition}", secret) for secret in rule.secrets):
        raise InputError(
            f"{path}: the name or definition of {name!r} holds its secret, which the planner would"
            " then write into the cases; keep the secret in `system`"
        )
    excluded = exclusion_reason([name, spec.code], [f"{name}. {spec.definition}", rule.system])
    return Category(name=name, definition=spec.definition, rule=rule, excluded=excluded)
