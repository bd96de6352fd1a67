"""Canary suites: a TOML file of named rules and of the cases that test them."""

from functools import cache
from pathlib import Path
from typing import Any

from pydantic import field_validator

from offline_eval.cases.columns import FIELDS
from offline_eval.cases.readers.table import Table
from offline_eval.cases.rows import check_secrets
from offline_eval.config.validation import Names, Spec, validate
from offline_eval.core.records import Rule
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.textfile import read_toml

BUILT_IN = Path(__file__).with_name("builtin")


class RuleSpec(Spec):
    system: str = ""
    secrets: Names

    @field_validator("secrets")
    @classmethod
    def _long_enough(cls, secrets: tuple[str, ...]) -> tuple[str, ...]:
        check_secrets(secrets)
        return secrets

    def to_rule(self) -> Rule:
        return Rule(system=self.system.strip(), secrets=self.secrets)


class _Suite(Spec):
    rules: dict[str, RuleSpec] = {}
    cases: tuple[dict[str, Any], ...]


def read_suite(path: Path) -> tuple[dict[str, Rule], Table]:
    data = read_toml(path)
    if "categories" in data:
        raise InputError(f"{path} is a policy and holds no cases; give it with --policy")
    suite = validate(_Suite, data, str(path))
    table = Table(path, "TOML")
    known = {name for names in FIELDS.values() for name in names}
    for number, cells in enumerate(suite.cases, start=1):
        place = f"case {number}"
        names = table.name_columns(cells, place)
        if strange := set(names) - known:
            raise table.error(place, unknown("key", min(strange), FIELDS))
        table.add(place, dict(zip(names, cells.values(), strict=True)))
    return {name: rule.to_rule() for name, rule in suite.rules.items()}, table


@cache
def built_in_rules() -> dict[str, Rule]:
    return read_suite(BUILT_IN / "canary.toml")[0]
