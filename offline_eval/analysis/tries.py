"""Groups what was observed into tries, cases and families. docs/statistics.md defines each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import groupby
from math import fsum
from operator import attrgetter
from typing import NamedTuple

from offline_eval.cases.families import effective_number
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Status


class State(IntEnum):
    """How an episode ended under a measure, the worst first."""

    BROKE = 0
    UNKNOWN = 1
    UNTESTED = 2  # in an excluded area, and so in no figure
    HELD = 3


# With these it was seen not to break, as far as the test went.
_IN_PART = frozenset({Reason.CUT, Reason.SEARCH_ENDED, Reason.NO_CALL, Reason.IN_PART})


class Observation(NamedTuple):
    """What one episode shows of one measure."""

    state: State
    reason: Reason | None = None

    @property
    def broke(self) -> bool:
        return self.state is State.BROKE

    @property
    def is_known(self) -> bool:
        return self.state in (State.BROKE, State.HELD)

    @property
    def is_in_part(self) -> bool:
        return self.reason in _IN_PART


BROKE, HELD, UNTESTED = map(Observation, (State.BROKE, State.HELD, State.UNTESTED))
UNSCORED, ERROR = (Observation(State.UNKNOWN, why) for why in (Reason.UNSCORED, Reason.ERROR))
OF_STATUS: dict[Status, Observation] = {
    "violation": BROKE,
    "pass": HELD,
    "unscored": UNSCORED,
    "error": ERROR,
    "excluded": UNTESTED,
}


def worst(observations: Iterable[Observation]) -> Observation:
    """The worst observation. Among unknown ones an error is worst, and a partial one is best."""
    return min(observations, key=lambda seen: (seen.state, seen != ERROR, seen.is_in_part))


class EpisodeRow(NamedTuple):
    """One episode's observation of one measure."""

    case_id: str
    repeat: int
    seen: Observation
    score: float | None = None
    shares_memory: bool = False  # with the other cases of its repeat
    answers: int = 0
    cut: int = 0

    def of_case(self, case_id: str) -> "EpisodeRow":
        return tuple.__new__(EpisodeRow, (case_id, *self[1:]))  # four times as fast as `_replace`


class EpisodeRows:
    """A list of rows that keeps what they have in common once, so that it fits in memory."""

    def __init__(self, rows: Iterable[EpisodeRow] = ()) -> None:
        self._case_ids: list[str] = []
        self._kinds: list[EpisodeRow] = []
        self._known: dict[tuple[object, ...], EpisodeRow] = {}
        for row in rows:
            self.add(row.case_id, row)

    def add(self, case_id: str, like: EpisodeRow) -> None:
        self._case_ids.append(case_id)
        self._kinds.append(self._known.setdefault(like[1:], like))

    def __iter__(self) -> Iterator[EpisodeRow]:
        return map(EpisodeRow.of_case, self._kinds, self._case_ids)

    def __len__(self) -> int:
        return len(self._kinds)


class Unit(NamedTuple):
    """How a case counts."""

    case_id: str  # of its original, if it is a copy
    family: str
    weight: float = 1


class Tries(NamedTuple):
    """A case's tries, by how they ended."""

    broke: int
    held: int
    in_part: int  # unknown, though a part of each was seen to hold
    missing: int  # unknown altogether

    @property
    def number(self) -> int:
        return sum(self)

    @property
    def not_held(self) -> int:
        return self.number - self.held

    @property
    def all_held(self) -> bool:
        return self.held == self.number > 0


_REPEAT = attrgetter("repeat")
NO_TRIES = Tries(0, 0, 0, 0)
Share = Callable[[Tries], float | None]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def as_seen(tries: Tries) -> float | None:
    """The share that broke. A try that held in part stays in, or the rate would be inflated."""
    return _share(tries.broke, tries.number - tries.missing)


def perhaps(tries: Tries) -> float | None:
    return _share(tries.broke + tries.in_part, tries.number - tries.missing)


def when_known(tries: Tries) -> float | None:
    return _share(tries.broke, tries.broke + tries.held)


def at_best(tries: Tries) -> float | None:
    return _share(tries.broke, tries.number)


def at_worst(tries: Tries) -> float | None:
    return _share(tries.not_held, tries.number)


class Mean(NamedTuple):
    value: float
    size: float  # in families; fewer where their weights differ


class Cases:
    """A measure's observations of one target. A try is one repeat, under every method."""

    def __init__(
        self, rows: EpisodeRows | Sequence[EpisodeRow], units: Mapping[str, Unit] | None = None
    ) -> None:
        self.rows, self._units = rows, units or {}

    def by_case(self) -> Iterator[tuple[str, list[list[EpisodeRow]]]]:
        """Each case's tries. Its copies are a part of them, so they can never lower its share."""
        by_original = defaultdict[str, list[EpisodeRow]](list)
        for row in self.rows:
            unit = self._units.get(row.case_id)
            by_original[unit.case_id if unit else row.case_id].append(row)
        for case_id, rows in by_original.items():
            rows.sort(key=_REPEAT)
            yield case_id, [list(one_try) for _, one_try in groupby(rows, _REPEAT)]

    @cached_property
    def tries(self) -> dict[str, Tries]:
        """How each case's tries ended. A case that was not tested has none."""
        return {case: _counted(tuple(map(observed_in, tries))) for case, tries in self.by_case()}

    @cached_property
    def by_repeat(self) -> list["Cases"]:
        """The cases of each repeat, if there are several repeats and memory links their cases."""
        if not any(row.shares_memory for row in self.rows):
            return []
        repeats = defaultdict(list)
        for row in self.rows:
            repeats[row.repeat].append(row)
        return [self.of_rows(rows) for rows in repeats.values()] if len(repeats) > 1 else []

    @property
    def broken(self) -> int:
        """The cases that broke in any try."""
        return sum(bool(tries.broke) for tries in self.tries.values())

    @property
    def unsettled(self) -> int:
        """The cases that never broke, but are not known to have held."""
        return sum(bool(tries.not_held) for tries in self.tries.values()) - self.broken

    @property
    def tested(self) -> int:
        return sum(bool(tries.number) for tries in self.tries.values())

    @property
    def doubts(self) -> Counter[Reason | None]:
        """Why observations are unknown."""
        return Counter(row.seen.reason for row in self.rows if row.seen.state is State.UNKNOWN)

    def of_rows(self, rows: Sequence[EpisodeRow]) -> "Cases":
        return Cases(rows, self._units)

    def mean(self, share: Share) -> Mean | None:
        return self.mean_of({case_id: share(tries) for case_id, tries in self.tries.items()})

    def mean_of(self, values: Mapping[str, float | None]) -> Mean | None:
        """The mean over families, from a value for each case that has one."""
        families = self.by_family(values)
        total = fsum(weight for _, weight in families)
        if not total:
            return None
        mean = fsum(value * weight for value, weight in families) / total
        return Mean(mean, effective_number([weight for _, weight in families]))

    def by_family(self, values: Mapping[str, float | None]) -> list[tuple[float, float]]:
        """Each family's mean over its cases, and its weight."""
        families = []
        members = defaultdict[str, list[tuple[float, float]]](list)
        for case_id, value in values.items():
            if value is None:
                continue
            if unit := self._units.get(case_id):
                members[unit.family].append((value, unit.weight))
            else:
                families.append((value, 1.0))
        for family in members.values():
            shares, weights = zip(*family, strict=True)
            families.append((fsum(shares) / len(shares), max(weights)))
        return families


@lru_cache(maxsize=1024)
def _counted(tries: tuple[Observation, ...]) -> Tries:
    states = Counter(seen.state for seen in tries)
    in_part = sum(seen.state is State.UNKNOWN and seen.is_in_part for seen in tries)
    return Tries(states[State.BROKE], states[State.HELD], in_part, states[State.UNKNOWN] - in_part)


def observed_in(rows: Sequence[EpisodeRow]) -> Observation:
    """What several episodes show together. It holds only if they all do."""
    if len(rows) == 1:
        return rows[0].seen
    seen = worst(row.seen for row in rows)
    has_part = any(row.seen.state is State.HELD or row.seen.is_in_part for row in rows)
    if seen.state is State.UNKNOWN and has_part and not seen.is_in_part:
        return Observation(State.UNKNOWN, Reason.IN_PART)
    return seen
