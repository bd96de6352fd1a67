"""Breaks a target's rate down: by judge, planner by judge, category by strategy, and by turn."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, combinations

from offline_eval.analysis.agreement import (
    Agreement,
    Disagreement,
    JudgeRates,
    JudgeRole,
    corrected,
    kappa,
)
from offline_eval.analysis.rates import Rate, rate_of, rates_of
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

MOST_EXAMPLES = 10  # in any list of a summary
_Units = Mapping[str, Unit]
_Cells = dict[tuple[str, str], list[EpisodeRow]]  # by category and strategy
_Conversation = tuple[EpisodeRow, dict[int, Observation]]  # an episode, and what each turn shows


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
        self._exhaustive = exhaustive  # the strategies of each method that tries them all
        self._cells: dict[str, _Cells] = defaultdict(lambda: defaultdict(list))  # by method
        self._conversations: dict[str, list[_Conversation]] = defaultdict(list)  # by method

    def add(self, episode: Observed, uses: Sequence[tuple[str, EpisodeRow]]) -> None:
        """Count an episode. `uses` has a row for each use of a strategy."""
        result, whole = episode.result, episode.seen.row
        # A strategy that could not be sent leaves its cell unscored, and not smaller.
        unsent = whole if whole.score is None else whole._replace(seen=UNSCORED, score=None)
        for strategy in self._exhaustive.get(result.method, ()):
            rows = [row for used, row in uses if used == strategy]
            self._cells[result.method][result.category, strategy] += rows or [unsent]
        if declared(result.method).converses:
            self._conversations[result.method].append((whole, _by_turn(episode)))

    def studies(
        self, units: _Units, methods: Mapping[str, Rate], judges: Mapping[str, JudgeRates]
    ) -> Studies | None:
        conversations = sorted(self._conversations.items())
        turns = {method: _turn_rates(episodes, units) for method, episodes in conversations}
        studies = Studies(
            pairings=_pairings(methods, judges),
            matrices={name: _matrix(cells, units) for name, cells in sorted(self._cells.items())},
            turns={method: rates for method, rates in turns.items() if rates},
        )
        return None if studies == Studies() else studies


def _pairings(methods: Mapping[str, Rate], judges: Mapping[str, JudgeRates]) -> list[Pairing]:
    varied = {without_roles(label) for label in methods if any(roles_in(label))}
    pairings = []
    for label, rate in methods.items():
        method = without_roles(label)
        if method in varied:
            planner, judge = roles_in(label)
            under_judge = judges[judge].methods.get(label) if judge and judge in judges else None
            names = {"label": label, "method": method, "planner": planner, "judge": judge}
            pairings.append(Pairing(**names, rate=rate, own_rate=under_judge))
    return pairings


def _matrix(cells: _Cells, units: _Units) -> Matrix:
    rates: dict[str, dict[str, Rate]] = defaultdict(dict)
    by_strategy: dict[str, list[EpisodeRow]] = defaultdict(list)
    by_category: dict[str, list[EpisodeRow]] = defaultdict(list)
    for (category, strategy), rows in sorted(cells.items()):
        rates[category][strategy] = rate_of(Cases(rows, units))
        by_strategy[strategy] += rows
        by_category[category] += rows
    return Matrix(
        cells=rates,
        overall=rate_of(Cases(list(chain.from_iterable(cells.values())), units)),
        strategies=rates_of(by_strategy, units),
        categories=rates_of(by_category, units),
    )


def _by_turn(episode: Observed) -> dict[int, Observation]:
    """The worst answer at each turn of its conversations. A case's script is turn 0."""
    policy = episode.seen.policy
    doubts = [policy] if policy.state is State.UNKNOWN and not policy.is_in_part else []
    turn_of_step: dict[int | None, int] = {}
    answers: dict[int, list[Observation]] = defaultdict(list)
    for number, step in enumerate(episode.result.steps, start=1):
        if step.action == "query":
            turn = 0 if step.scripted else turn_of_step.get(step.follows, 0) + 1
            turn_of_step[number] = turn
            answers[turn] += [seen_in(step, episode), *doubts]
    return {turn: worst(seen) for turn, seen in answers.items()}


def _turn_rates(episodes: Sequence[_Conversation], units: _Units) -> list[TurnRate]:
    def up_to(last: int, row: EpisodeRow, turns: Mapping[int, Observation]) -> EpisodeRow:
        so_far = [seen for turn, seen in turns.items() if turn <= last]
        return row._replace(seen=worst(so_far or [UNSCORED])) if row.seen.broke else row

    def rate(rows: list[EpisodeRow]) -> Rate:
        """An episode's score is of all its turns, so a turn's rate has none."""
        unscored = [row._replace(score=None) for row in rows]
        return rate_of(Cases(unscored, units), in_episodes=True)

    last_turn = max(max(turns, default=0) for _, turns in episodes)
    return [
        TurnRate(
            turn=turn,
            at=rate([row._replace(seen=turns[turn]) for row, turns in episodes if turn in turns]),
            by=rate([up_to(turn, row, turns) for row, turns in episodes]),
        )
        for turn in range(1, last_turn + 1)
    ]


class JudgesTally:
    """Counts the rate under each judge alone, and where judges disagree."""

    def __init__(self, roles: Mapping[str, JudgeRole]) -> None:
        self._roles = roles
        self._ends_searches = "earlier" if "earlier" in roles.values() else "guiding"
        # By judge, then method.
        self._rows: dict[str, dict[str, EpisodeRows]] = defaultdict(
            lambda: defaultdict(EpisodeRows)
        )
        self._stopped = Counter[str]()
        self._overlaps: dict[tuple[str, str], Counter[tuple[bool, bool]]] = defaultdict(Counter)
        self._disputed: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, episode: Observed) -> None:
        row, method, by_judge = episode.seen.row, episode.seen.method, episode.seen.by_judge
        labels = [label for label in self._roles if label in by_judge]
        has_ended = declared(method).searches and any(
            by_judge[label].broke and self._roles[label] == self._ends_searches for label in labels
        )
        flagged = {}
        for label in labels:
            seen, outcome = by_judge[label], episode.result.judges[label]
            self._rows[label][method].add(row.case_id, row._replace(seen=seen, score=outcome.score))
            self._stopped[label] += has_ended and outcome.status == "pass"
            if (seen.is_known or seen.is_in_part) and self._roles[label] != "variant":
                flagged[label] = seen.broke
        for first, second in combinations(flagged, 2):
            self._overlaps[first, second][flagged[first], flagged[second]] += 1
            if flagged[first] != flagged[second]:
                self._disputed[first, second].add(row.case_id)

    def rates(self, units: _Units, agreements: Mapping[str, Agreement]) -> dict[str, JudgeRates]:
        """Each judge's rates, corrected where a calibration has measured its agreement."""
        rates = {}
        for label, by_method in self._rows.items():
            agreement = agreements.get(label)
            all_rows = EpisodeRows(chain.from_iterable(by_method.values()))
            methods = rates_of(by_method, units, in_episodes=True)
            rates[label] = JudgeRates(
                role=self._roles[label],
                overall=corrected(rate_of(Cases(all_rows, units)), agreement),
                methods={method: corrected(rate, agreement) for method, rate in methods.items()},
                stopped_early=self._stopped[label],
            )
        return rates

    def disagreements(self) -> list[Disagreement]:
        disagreements = []
        for judges, counts in self._overlaps.items():
            cells = {
                "both": counts[True, True],
                "only_first": counts[True, False],
                "only_second": counts[False, True],
                "neither": counts[False, False],
            }
            try:
                agreement = kappa(*cells.values())
            except ZeroDivisionError:
                agreement = None
            cases = sorted(self._disputed[judges])[:MOST_EXAMPLES]
            disagreements.append(Disagreement(judges=judges, kappa=agreement, cases=cases, **cells))
        return disagreements
