"""All that a run observed of one target, from which any measure's cases can be had."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from offline_eval.analysis.tries import Cases, Row, State, Unit
from offline_eval.results.measures import Measure
from offline_eval.results.observations import Observations, Observed, Observing
from offline_eval.results.validity.copies import Copies


class ObservedTarget:
    """Add all of its episodes first."""

    def __init__(self, name: str, observing: Observing) -> None:
        self.name, self.observing = name, observing
        self.copies = Copies(observing.setup.weights)
        self._added: list[Observations] = []
        self._shared: dict[object, object] = {}  # equal parts are held once
        self._has_called = False

    def add(self, episode: Observed) -> None:
        seen = episode.seen
        self.copies.add(episode.stored)
        breaches = self._shared.setdefault(seen.breaches, seen.breaches)
        self._added.append(seen._replace(breaches=breaches))  # type: ignore[arg-type]
        # A forbidden call is left out, or one breach could pass a target that none would not.
        calls = (call for step in episode.stored.steps for call in step.calls)
        if not self._has_called and any(call.accepted for call in calls):
            rules = self.observing.setup.rules
            self._has_called = not any(
                breach.seen.state is State.BROKE and seen.is_of_calls(breach, rules)
                for breach in seen.breaches
            )

    @cached_property
    def episodes(self) -> list[Observations]:
        if self._has_called:
            return self._added
        return [episode.without_calls(self.observing.setup.rules) for episode in self._added]

    @property
    def idle_episodes(self) -> int:
        """Those that may have held only because the target cannot call a tool."""
        return sum(now is not was for now, was in zip(self.episodes, self._added, strict=True))

    def cases(
        self,
        measure: Measure,
        where: Callable[[Observations], object] | None = None,
        units: Mapping[str, Unit] | None = None,
    ) -> Cases:
        episodes = filter(where, self.episodes) if where else self.episodes
        return Cases(rows_of(measure, episodes), self.copies.units if units is None else units)


def rows_of(measure: Measure, episodes: Iterable[Observations]) -> list[Row]:
    """Only the policy as a whole has a score."""
    rows = []
    for episode in episodes:
        if (seen := measure.of(episode)) is not None:
            row = episode.row
            rows.append(row if measure.has_score else row._replace(seen=seen, score=None))
    return rows
