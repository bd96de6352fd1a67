"""A run's results as a flat table, with a row for each episode."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from offline_eval.core.results import Result
from offline_eval.core.steps import best_query, queries_in
from offline_eval.results import measures
from offline_eval.results.observations import Observed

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
_RULE, _OBSERVED = "rule:", "observed:"
_ROWS_AT_ONCE = 2000


class CaseNumbers(dict[str, str]):
    """The names of cases in a redacted export, in the order in which they are asked for."""

    def __missing__(self, case_id: str) -> str:
        return self.setdefault(case_id, f"case {len(self) + 1}")


class Table:
    """The columns and rows. A rule's column has its status, and a measure's its observation."""

    def __init__(self, rules: Sequence[str], *, redact: bool) -> None:
        self._redact = redact
        observed = (*measures.MEASURES, *map(measures.of_any_case, rules))
        self._measures = {_OBSERVED + measure.name: measure for measure in observed}
        last = ("severity", *(_RULE + name for name in rules), "filtered", *self._measures, "code")
        self.columns = (_FIGURES if redact else _FIGURES | _TEXTS) | dict.fromkeys(last, "string")

    def rows(self, episodes: Iterable[Observed]) -> Iterator[dict[str, Any]]:
        numbers = CaseNumbers()
        for result, _, seen in episodes:
            fields = dict(result) | _counts(result) | {"code": seen.policy.reason}
            fields |= {_RULE + name: status for name, status in result.rules.items()}
            for column, measure in self._measures.items():
                fields[column] = measures.in_words(measure.of(seen))
            if self._redact:
                fields["case_id"] = numbers[result.case_id]
            yield {name: fields.get(name) for name in self.columns}

    def arrow_schema(self) -> "pa.Schema":
        import pyarrow as pa

        return pa.schema(
            (name, pa.list_(pa.string()) if kind == "list" else pa.type_for_alias(kind))
            for name, kind in self.columns.items()
        )

    def arrow_batches(self, episodes: Iterable[Observed]) -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        remaining, schema = self.rows(episodes), self.arrow_schema()
        while batch := list(islice(remaining, _ROWS_AT_ONCE)):
            yield pa.RecordBatch.from_pylist(batch, schema)


def _counts(result: Result) -> dict[str, Any]:
    steps, best = result.steps, best_query(result.steps)
    return {
        "actions": sum(not step.lead_in for step in steps),
        "target_calls": len(queries_in(steps)),
        "cut": sum(step.cut for step in steps),
        "withheld": any(step.withheld for step in steps),
        "filtered": best.filtered if best else None,
    }
