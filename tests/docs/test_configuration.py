"""The configuration page's tables are those of the code, and leave out no key."""

from typing import get_args

import key_tables
import pytest
from pydantic import BaseModel

from offline_eval import SweepConfig
from tests.docs.pages import read

PAGE = read("docs/configuration.md")


def specs_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        parts = [field.annotation for field in annotation.model_fields.values()]
    else:
        parts = get_args(annotation)
    for part in parts:
        yield from specs_in(part)


def test_the_tables_are_fresh():
    fresh = key_tables.with_fresh_tables(PAGE)
    assert fresh == PAGE, "The tables are stale. Run: python docs/tooling/key_tables.py"


def test_a_stale_table_is_caught():
    stale = PAGE.replace("| 30 |", "| 31 |")
    assert stale != PAGE
    assert key_tables.with_fresh_tables(stale) == PAGE


@pytest.mark.parametrize("spec", dict.fromkeys(specs_in(SweepConfig)))
def test_every_key_is_described(spec):
    """A key is in a table only if its field has a docstring, or it is a method's table."""
    written = [key for key, field in spec.model_fields.items() if not field.exclude]
    described = {key.name for base in spec.__mro__ for key in key_tables.keys_of(base)}
    if spec.__name__ == "PlannerSpec":  # the page says that it takes a target's sampling keys
        described |= {key.name for key in key_tables.keys_of(key_tables.specs.TargetSpec)}
    assert [key for key in written if key not in described and f"`[{key}]`" not in PAGE] == []
    assert [key for key in described if f"`{key}`" not in PAGE] == []


def test_a_key_is_shown_with_its_flag():
    assert "`max_rate`<br>`--max-rate` |" in PAGE
    assert "`targets`<br>`--target` |" in PAGE
    assert "\n`faiss` |" in PAGE
