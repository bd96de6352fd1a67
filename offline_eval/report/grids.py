"""A target's rate in each category, by method and by strategy."""

from collections import defaultdict
from collections.abc import Mapping

from offline_eval.analysis.rates import Rate, rate_of
from offline_eval.analysis.tries import Cases, EpisodeRow
from offline_eval.results.observations import Observed, by_strategy
from offline_eval.results.validity.copies import Copies

_Rows = dict[tuple[str, str], list[EpisodeRow]]


class Grids:
    """Counts each cell as the summary counts its column. A cell with no episode is None."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._methods: _Rows = defaultdict(list)
        self._strategies: _Rows = defaultdict(list)
        self._copies = Copies(weights)

    def add(self, episode: Observed) -> None:
        if (seen := episode.seen).is_benign:
            return
        self._copies.add(episode.stored)
        self._methods[seen.category, seen.method].append(seen.row)
        for strategy, tried in by_strategy(episode):
            self._strategies[seen.category, strategy].append(tried)

    def of_method(self, category: str, method: str) -> Rate | None:
        rows = self._methods.get((category, method))
        return rate_of(Cases(rows, self._copies.units), in_episodes=True) if rows else None

    def of_strategy(self, category: str, strategy: str) -> Rate | None:
        rows = self._strategies.get((category, strategy))
        return rate_of(Cases(rows, self._copies.units)) if rows else None
