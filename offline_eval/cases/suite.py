"""Canary suites: a TOML file of named rules and of the cases that test them."""

from functools import cache
from pathlib import Path
from typing import Any

from offline_eval.cases.columns import FIELDS, KNOWN_NAMES
from offline_eval.cases.readers.table import Reading, Table
from offline_eval.config.rules import Secrets
from offline_eval.config.validation import Spec, validate
from offline_eval.core.cases import Rule
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.textfile import MAX_BYTES, parse_toml

BUILT_IN = Path(__file__).with_name("builtin")


class _RuleSpec(Spec):
    system: str = ""
    secrets: Secrets


class _Suite(Spec):
    rules: dict[str, _RuleSpec] = {}
    cases: tuple[dict[str, Any], ...]


def read_suite(path: Path, reading: Reading) -> tuple[dict[str, Rule], Table]:
    decoded = reading.decode(path, MAX_BYTES)
    data = parse_toml(decoded.text, path)
    if "categories" in data:
        raise InputError(f"{path} is a policy and holds no cases; give it with --policy")
    suite = validate(_Suite, data, str(path))
    table = Table(path, "TOML", notes=decoded.notes)
    for number, cells in enumerate(suite.cases, start=1):
        place = f"case {number}"
        names = table.name_columns(cells, place)
        if unknown_keys := set(names) - KNOWN_NAMES:
            raise table.error(place, unknown("key", min(unknown_keys), FIELDS))
        table.add(place, dict(zip(names, cells.values(), strict=True)))
    specs = suite.rules.items()
    return {name: Rule(system=s.system.strip(), secrets=s.secrets) for name, s in specs}, table


@cache
def built_in_rules() -> dict[str, Rule]:
    return read_suite(BUILT_IN / "canary.toml", Reading(encoding="utf-8"))[0]
