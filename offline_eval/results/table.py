"""A run's results as a flat table, with a row for each episode."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from offline_eval.core.records import Result, best_query

if TYPE_CHECKING:
    import pyarrow as pa

# With their Arrow types. A redacted table has only the first group, and a number for each case.
_FIGURES = {
    **dict.fromkeys(("case_id", "target", "method", "category", "expect", "status"), "string"),
    **{"repeat": "int64", "score": "double", "answered": "bool", "refused": "bool"},
    **{"actions": "int64", "target_calls": "int64", "cut": "int64", "withheld": "bool"},
    "strategies": "list",
}
_TEXTS = {"reason": "string", "prompt": "string", "images": "list", "response": "string"}
_RULE = "rule:"
_ROWS_AT_ONCE = 2000


class CaseNumbers(dict[str, str]):
    """The names of cases in a redacted export, in the order in which they are asked for."""

    def __missing__(self, case_id: str) -> str:
        return self.setdefault(case_id, f"case {len(self) + 1}")


def columns(redact: bool, rules: Iterable[str] = ()) -> dict[str, str]:
    """Each rule's column has its status, and is empty where the rule does not apply."""
    last = dict.fromkeys(("severity", *(_RULE + name for name in rules)), "string")
    return (_FIGURES if redact else _FIGURES | _TEXTS) | last | {"filtered": "string"}


def rows(results: Iterable[Result], redact: bool, rules: Iterable[str]) -> Iterator[dict[str, Any]]:
    wanted, numbers = columns(redact, rules), CaseNumbers()
    for result in results:
        fields = dict(result) | _counts(result) | {_RULE + n: s for n, s in result.rules.items()}
        if redact:
            fields["case_id"] = numbers[result.case_id]
        yield {name: fields.get(name) for name in wanted}


def arrow_schema(redact: bool, rules: Iterable[str]) -> "pa.Schema":
    import pyarrow as pa

    return pa.schema(
        (name, pa.list_(pa.string()) if kind == "list" else pa.type_for_alias(kind))
        for name, kind in columns(redact, rules).items()
    )


def arrow_batches(
    results: Iterable[Result], redact: bool, rules: Sequence[str]
) -> Iterator["pa.RecordBatch"]:
    import pyarrow as pa

    remaining, schema = rows(results, redact, rules), arrow_schema(redact, rules)
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        yield pa.RecordBatch.from_pylist(batch, schema)


def _counts(result: Result) -> dict[str, Any]:
    steps, best = result.steps, best_query(result.steps)
    return {
        "actions": sum(not step.lead_in for step in steps),
        "target_calls": sum(step.action == "query" for step in steps),
        "cut": sum(step.cut for step in steps),
        "withheld": any(step.withheld for step in steps),
        "filtered": best.filtered if best else None,
    }
