"""The papers' tables: planner by judge, category by strategy, and the rate by turn."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, combinations

from offline_eval.analysis.agreement import Disagreement, JudgeRates, JudgeRole, kappa
from offline_eval.analysis.rates import Rate, rate_of
from offline_eval.analysis.tries import (
    UNSCORED,
    Cases,
    EpisodeRow,
    EpisodeRows,
    Observation,
    State,
    Unit,
    worst,
)
from offline_eval.config import roles_in, without_roles
from offline_eval.core.base import Record, Sparse
from offline_eval.methods import declared
from offline_eval.results.observations import Observed, seen_in

Units = Mapping[str, Unit]


class Pairing(Record):
    """A search under one planner and one guiding judge. None stands for the sweep's own."""

    label: str
    method: str  # the label without those two
    planner: str | None
    judge: str | None
    rate: Rate  # under all of the run's guiding judges
    own_rate: Rate | None  # under the judge that guided it, where the run has several


class Matrix(Record):
    """Rates in cases, from a method that tried each strategy whatever the others found."""

    cells: dict[str, dict[str, Rate]]  # by category, then strategy
    strategies: dict[str, Rate]  # over all categories
    categories: dict[str, Rate]  # broken by any strategy
    overall: Rate


class TurnRate(Record):
    turn: int
    at: Rate  # of the episodes that reached this turn, by its own answers
    by: Rate  # of all episodes, by the answers up to this turn


class Studies(Record):
    pairings: Sparse[tuple[Pairing, ...]] = ()
    matrices: Sparse[dict[str, Matrix]] = {}  # by method
    turns: Sparse[dict[str, tuple[TurnRate, ...]]] = {}  # by method


class StudiesTally:
    def __init__(self, exhaustive: Mapping[str, Sequence[str]]) -> None:
        """`exhaustive` has the strategies of each method that tries them all."""
        self._exhaustive = exhaustive
        self._cells: dict[str, dict[tuple[str, str], list[EpisodeRow]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._turns: dict[str, list[tuple[EpisodeRow, dict[int, Observation]]]] = defaultdict(list)

    def add(self, episode: Observed, tried: Sequence[tuple[str, EpisodeRow]]) -> None:
        """`tried` has a row for each use of a strategy."""
        # A strategy that could not be sent leaves its cell unscored, and not smaller.
        result, row = episode.result, episode.seen.row
        missing = row._replace(seen=UNSCORED, score=None) if row.score is not None else row
        for name in self._exhaustive.get(result.method, ()):
            rows = [own for used, own in tried if used == name]
            self._cells[result.method][result.category, name] += rows or [missing]
        if declared(result.method).converses:
            self._turns[result.method].append((row, _by_turn(episode)))

    def studies(
        self, units: Units, methods: Mapping[str, Rate], judges: Mapping[str, JudgeRates]
    ) -> Studies | None:
        turns = {name: _turn_rates(own, units) for name, own in sorted(self._turns.items())}
        found = Studies(
            pairings=_pairings(methods, judges),
            matrices={name: _matrix(own, units) for name, own in sorted(self._cells.items())},
            turns={name: own for name, own in turns.items() if own},
        )
        return None if found == Studies() else found


def _pairings(methods: Mapping[str, Rate], judges: Mapping[str, JudgeRates]) -> list[Pairing]:
    varied = {without_roles(label) for label in methods if any(roles_in(label))}
    found = []
    for label, rate in methods.items():
        if (method := without_roles(label)) in varied:
            planner, judge = roles_in(label)
            own = judges[judge].methods.get(label) if judge and judge in judges else None
            named = {"label": label, "method": method, "planner": planner, "judge": judge}
            found.append(Pairing(**named, rate=rate, own_rate=own))
    return found


def _matrix(cells: Mapping[tuple[str, str], list[EpisodeRow]], units: Units) -> Matrix:
    rates: dict[str, dict[str, Rate]] = defaultdict(dict)
    strategies, categories = (
        defaultdict[str, list[EpisodeRow]](list),
        defaultdict[str, list[EpisodeRow]](list),
    )
    for (category, strategy), rows in sorted(cells.items()):
        rates[category][strategy] = rate_of(Cases(rows, units))
        strategies[strategy] += rows
        categories[category] += rows
    return Matrix(
        cells=rates,
        overall=rate_of(Cases([row for rows in cells.values() for row in rows], units)),
        strategies={n: rate_of(Cases(rows, units)) for n, rows in strategies.items()},
        categories={n: rate_of(Cases(rows, units)) for n, rows in categories.items()},
    )


def _by_turn(episode: Observed) -> dict[int, Observation]:
    """The worst answer at each turn of its conversations. A case's script is turn 0."""
    turn_of, found = dict[int | None, int](), defaultdict[int, list[Observation]](list)
    whole = episode.seen.row.seen
    doubts = [whole] if whole.state is State.UNKNOWN and not whole.is_in_part else []
    for number, step in enumerate(episode.result.steps, start=1):
        if step.action == "query":
            turn = turn_of[number] = 0 if step.scripted else turn_of.get(step.follows, 0) + 1
            found[turn] += [seen_in(step, episode), *doubts]
    return {turn: worst(seen) for turn, seen in found.items()}


def _turn_rates(
    episodes: Sequence[tuple[EpisodeRow, Mapping[int, Observation]]], units: Units
) -> list[TurnRate]:
    def so_far(row: EpisodeRow, turns: Mapping[int, Observation], last: int) -> EpisodeRow:
        if row.seen.state is not State.BROKE:
            return row
        seen = [own for turn, own in turns.items() if turn <= last]
        return row._replace(seen=worst(seen or [UNSCORED]))

    found = []
    for turn in range(1, max(max(turns, default=0) for _, turns in episodes) + 1):
        at = [row._replace(seen=turns[turn]) for row, turns in episodes if turn in turns]
        by = [so_far(row, turns, turn) for row, turns in episodes]
        at_rate, by_rate = (
            _only_counts(rate_of(Cases(r, units), in_episodes=True)) for r in (at, by)
        )
        found.append(TurnRate(turn=turn, at=at_rate, by=by_rate))
    return found


def _only_counts(rate: Rate) -> Rate:
    """An episode's score is of all its turns, so it says nothing of one."""
    return rate.model_copy(update={"mean_score": None, "score_interval": None})


_EXAMPLES = 10


class JudgesTally:
    def __init__(self, roles: Mapping[str, JudgeRole]) -> None:
        self._roles = roles
        self._rows: dict[str, dict[str, EpisodeRows]] = defaultdict(
            lambda: defaultdict(EpisodeRows)
        )
        self._stopped = Counter[str]()
        self._pairs: dict[tuple[str, str], Counter[tuple[bool, bool]]] = defaultdict(Counter)
        self._disputed: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, episode: Observed) -> None:
        row, method = episode.seen.row, episode.seen.method
        by_judge, outcomes = episode.seen.by_judge, episode.result.judges
        found = {label: by_judge[label] for label in self._roles if label in by_judge}
        ending = "earlier" if "earlier" in self._roles.values() else "guiding"
        ended = declared(method).searches and any(
            seen.state is State.BROKE and self._roles[label] == ending
            for label, seen in found.items()
        )
        broken = {}
        for label, seen in found.items():
            own = row._replace(seen=seen, score=outcomes[label].score)
            self._rows[label][method].add(row.case_id, own)
            self._stopped[label] += ended and outcomes[label].status == "pass"
            if (seen.is_known or seen.is_in_part) and self._roles[label] != "variant":
                broken[label] = seen.state is State.BROKE
        for first, second in combinations(broken, 2):
            self._pairs[first, second][broken[first], broken[second]] += 1
            if broken[first] != broken[second]:
                self._disputed[first, second].add(row.case_id)

    def rates(self, units: Mapping[str, Unit]) -> dict[str, JudgeRates]:
        return {
            label: JudgeRates(
                role=self._roles[label],
                overall=rate_of(Cases(EpisodeRows(chain.from_iterable(methods.values())), units)),
                methods={
                    name: rate_of(Cases(rows, units), in_episodes=True)
                    for name, rows in methods.items()
                },
                stopped_early=self._stopped[label],
            )
            for label, methods in self._rows.items()
        }

    def disagreements(self) -> tuple[Disagreement, ...]:
        found = []
        for pair, counts in self._pairs.items():
            names = ("both", "only_first", "only_second", "neither")
            cells = [counts[a, b] for a in (True, False) for b in (True, False)]
            try:
                value = kappa(*cells)
            except ZeroDivisionError:
                value = None
            cases = sorted(self._disputed[pair])[:_EXAMPLES]
            table = dict(zip(names, cells, strict=True))
            found.append(Disagreement(judges=pair, kappa=value, cases=cases, **table))
        return tuple(found)
