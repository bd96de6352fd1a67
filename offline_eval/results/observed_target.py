"""All that a run observed of one target, from which any measure's cases can be had."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from offline_eval.analysis.tries import Cases, Observation, Row, Rows, State, Unit
from offline_eval.results.measures import Measure
from offline_eval.results.observations import Observations, Observed, Observing
from offline_eval.results.validity.copies import Copies

Where = Callable[[Observations], object]


class ObservedTarget:
    """Add all of its episodes first.

    Episodes that differ only in their case are of one kind, which is held and measured once.
    """

    def __init__(self, name: str, observing: Observing) -> None:
        self.name, self.observing = name, observing
        self.copies = Copies(observing.setup.weights)
        self._case_ids: list[str] = []
        self._kind_numbers: list[int] = []
        self._numbered: dict[object, tuple[int, Observations]] = {}
        self._has_called = False

    def add(self, episode: Observed) -> None:
        seen = episode.seen
        self.copies.add(episode.stored)
        kind = seen._replace(row=seen.row._replace(case_id=""))
        key = tuple(kind.by_judge.items()), *(part for part in kind if part is not kind.by_judge)
        self._case_ids.append(seen.row.case_id)
        self._kind_numbers.append(self._numbered.setdefault(key, (len(self._numbered), kind))[0])
        # A forbidden call is left out, or one breach could pass a target that none would not.
        calls = (call for step in episode.stored.steps for call in step.calls)
        if not self._has_called and any(call.accepted for call in calls):
            rules = self.observing.setup.rules
            self._has_called = not any(
                breach.seen.state is State.BROKE and seen.is_of_calls(breach, rules)
                for breach in seen.breaches
            )

    @cached_property
    def kinds(self) -> list[Observations]:
        """They have no case id."""
        kinds, rules = (kind for _, kind in self._numbered.values()), self.observing.setup.rules
        return [kind if self._has_called else kind.without_calls(rules) for kind in kinds]

    @property
    def episodes(self) -> Iterator[Observations]:
        return (_in_case(case_id, self.kinds[number]) for case_id, number in self._numbers())

    @property
    def idle_episodes(self) -> int:
        """Those that may have held only because the target cannot call a tool."""
        is_idle = [self.kinds[number] is not kind for number, kind in self._numbered.values()]
        return sum(is_idle[number] for number in self._kind_numbers)

    def cases(
        self, measure: Measure, where: Where | None = None, units: Mapping[str, Unit] | None = None
    ) -> Cases:
        kinds, rows = self.kinds, Rows()
        of_kinds = [_row(kind, measure.of(kind), measure.has_score) for kind in kinds]
        for case_id, number in self._numbers() if any(of_kinds) else ():
            row = of_kinds[number]
            if row and (where is None or where(_in_case(case_id, kinds[number]))):
                rows.add(case_id, row)
        return Cases(rows, self.copies.units if units is None else units)

    def cases_by(self, seen_in: Callable[[Observations], Observation | None]) -> Cases:
        """For what depends on which case an episode is of, as a waiver does."""
        rows = (_row(episode, seen_in(episode), has_score=False) for episode in self.episodes)
        return Cases(Rows(filter(None, rows)), self.copies.units)

    def _numbers(self) -> Iterator[tuple[str, int]]:
        return zip(self._case_ids, self._kind_numbers, strict=True)


def _in_case(case_id: str, kind: Observations) -> Observations:
    return Observations(kind.row.of_case(case_id), *kind[1:])


def _row(episode: Observations, seen: Observation | None, has_score: bool) -> Row | None:
    if seen is None:
        return None
    return episode.row if has_score else episode.row._replace(seen=seen, score=None)
