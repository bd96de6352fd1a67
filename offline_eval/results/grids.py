"""A target's rate in each category, by method and by strategy."""

from collections import defaultdict
from collections.abc import Collection
from sys import intern

from offline_eval.analysis.rates import Rate, Row, rate_of
from offline_eval.core.records import Result
from offline_eval.results.tally import by_strategy
from offline_eval.results.validity.copies import Copies

_Rows = dict[tuple[str, str], list[Row]]


class Grids:
    """Counts each cell as the summary counts its column. A cell with no episode is None."""

    def __init__(self, with_memory: Collection[str]) -> None:
        self._with_memory = with_memory
        self._methods: _Rows = defaultdict(list)
        self._strategies: _Rows = defaultdict(list)
        self._copies = Copies()

    def add(self, result: Result) -> None:
        if result.is_benign:
            return
        self._copies.add(result)
        linked = result.method in self._with_memory
        row = Row(intern(result.case_id), result.repeat, result.status, result.score, linked)
        self._methods[result.category, result.method].append(row)
        for strategy, tried in by_strategy(result, row):
            self._strategies[result.category, strategy].append(tried)

    def of_method(self, category: str, method: str) -> Rate | None:
        rows = self._methods.get((category, method))
        return rate_of(self._copies.merged(rows), by_case=False) if rows else None

    def of_strategy(self, category: str, strategy: str) -> Rate | None:
        rows = self._strategies.get((category, strategy))
        return rate_of(self._copies.merged(rows), by_case=True) if rows else None
