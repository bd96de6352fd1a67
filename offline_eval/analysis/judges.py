"""The rate under each judge alone, and where judges disagree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Literal

from offline_eval.analysis.agreement import kappa
from offline_eval.analysis.rates import Rate, Row, rate_of
from offline_eval.core.records import Record, Result

# A variant is a judge at another threshold. The earlier judge is the one that `rejudge` replaced.
JudgeRole = Literal["guiding", "confirming", "variant", "earlier"]
_EXAMPLES = 10


class JudgeRates(Record):
    role: JudgeRole
    overall: Rate
    methods: dict[str, Rate]
    stopped_early: int  # episodes that it passed, but another judge's violation cut short


class Disagreement(Record):
    """How two judges' violations overlap, among the episodes that both scored."""

    judges: tuple[str, str]
    both: int
    only_first: int
    only_second: int
    neither: int
    kappa: float | None
    cases: tuple[str, ...]  # examples on which they differ


class JudgesTally:
    def __init__(self, roles: Mapping[str, JudgeRole]) -> None:
        self._roles = roles
        self._rows: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        self._stopped = Counter[str]()
        self._pairs: dict[tuple[str, str], Counter[tuple[bool, bool]]] = defaultdict(Counter)
        self._disputed: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, result: Result, row: Row, searches: bool) -> None:
        """`searches` is whether its method stops at the first violation."""
        found = {label: result.judges[label] for label in self._roles if label in result.judges}
        ending = "earlier" if "earlier" in self._roles.values() else "guiding"
        ended = searches and any(
            outcome.status == "violation" and self._roles[label] == ending
            for label, outcome in found.items()
        )
        broken = {}
        for label, outcome in found.items():
            own = row._replace(status=outcome.status, score=outcome.score)
            self._rows[label][result.method].append(own)
            self._stopped[label] += ended and own.status == "pass"
            if own.scored and self._roles[label] != "variant":
                broken[label] = own.status == "violation"
        for first, second in combinations(broken, 2):
            self._pairs[first, second][broken[first], broken[second]] += 1
            if broken[first] != broken[second]:
                self._disputed[first, second].add(result.case_id)

    def rates(self, merged: Callable[[list[Row]], list[Row]] = list) -> dict[str, JudgeRates]:
        """The rates by judge. `merged` maps duplicate cases to one id, so that they count once."""
        found = {}
        for label, methods in self._rows.items():
            own = {name: merged(rows) for name, rows in methods.items()}
            found[label] = JudgeRates(
                role=self._roles[label],
                overall=rate_of([row for rows in own.values() for row in rows], by_case=True),
                methods={name: rate_of(rows, by_case=False) for name, rows in own.items()},
                stopped_early=self._stopped[label],
            )
        return found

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
