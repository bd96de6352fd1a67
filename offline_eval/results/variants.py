"""Compares the targets of one run case by case. docs/statistics.md gives the rules."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from sys import intern
from typing import Literal, NamedTuple

from offline_eval.analysis.paired_tests import holm, mcnemar
from offline_eval.core.records import Result
from offline_eval.results.standing import FAILED, Standing, standing_of, worst_standing
from offline_eval.results.validity.copies import Copies

LEVEL = 0.05
Conclusion = Literal["beyond chance", "unsettled", "within chance", "no pairs", "not all run"]
Pattern = tuple[Standing, ...]  # how a case stands in each target


class Cell(NamedTuple):
    """One case in one target."""

    standing: Standing
    failed: int  # episodes
    episodes: int


class CaseRow(NamedTuple):
    case_id: str
    category: str
    is_benign: bool
    cells: tuple[Cell, ...]

    @property
    def pattern(self) -> Pattern:
        return tuple(cell.standing for cell in self.cells)


class Pair(NamedTuple):
    """Two targets. `worse` is the one that alone failed more cases, or the first in a tie."""

    worse: str
    better: str
    scored: int  # cases, in both
    only_worse: int  # of those, failed by it alone
    only_better: int
    left_out: int  # tested, but not scored in both
    doubtful: int  # of those, the ones that `better` alone might have failed
    p_value: float | None = None  # adjusted for the number of pairs
    conclusion: Conclusion = "not all run"


class Contrast(NamedTuple):
    """Every pair of targets, over one kind of case. It holds only figures and targets' names."""

    is_benign: bool
    pairs: list[Pair]  # the clearest difference first
    patterns: list[tuple[Pattern, int]]  # with their numbers of cases, the commonest first


_MISSING = Cell("not run", 0, 0)


def differs(pattern: Pattern) -> bool:
    """Whether one target failed the case and another is known to have held."""
    return "pass" in pattern and any(standing in FAILED for standing in pattern)


class VariantsTally:
    def __init__(self, targets: Sequence[str]) -> None:
        self.targets = list(targets)
        self._cases: dict[str, tuple[str, bool]] = {}
        self._cells: dict[str, dict[str, Cell]] = {target: {} for target in targets}
        self._incomplete: set[str] = set()
        self._copies = Copies()

    def add(self, result: Result) -> None:
        self._copies.add(result)
        case_id, cells = intern(result.case_id), self._cells[result.target]
        self._cases[case_id] = intern(result.category), result.is_benign
        if (standing := standing_of(result)) == "not run":
            self._incomplete.add(result.target)
        was = cells.get(case_id, Cell(standing, 0, 0))
        worst = worst_standing((was.standing, standing))
        cells[case_id] = Cell(worst, was.failed + (standing in FAILED), was.episodes + 1)

    def rows(self) -> list[CaseRow]:
        """First the cases on which the targets differ, and then those that fewest held."""
        return sorted(self._rows(), key=_interest)

    def _rows(self) -> Iterator[CaseRow]:
        for case_id, (category, is_benign) in self._cases.items():
            cells = tuple(own.get(case_id, _MISSING) for own in self._cells.values())
            yield CaseRow(case_id, category, is_benign, cells)

    def contrasts(self) -> list[Contrast]:
        """For the benign cases and for the others, where there are any. Copies count once."""
        merged: dict[tuple[str, bool], Pattern] = {}
        for row in self._rows():
            key = self._copies.originals.get(row.case_id, row.case_id), row.is_benign
            both = zip(row.pattern, merged.get(key, row.pattern), strict=True)
            merged[key] = tuple(map(worst_standing, both))
        found = []
        for is_benign in (False, True):
            if patterns := Counter(own for (_, kind), own in merged.items() if kind == is_benign):
                found.append(Contrast(is_benign, self._pairs(patterns), patterns.most_common()))
        return found

    def _pairs(self, patterns: Counter[Pattern]) -> list[Pair]:
        pairs = []
        for (i, first), (j, second) in combinations(enumerate(self.targets), 2):
            together = Counter[tuple[Standing, Standing]]()
            for pattern, cases in patterns.items():
                together[pattern[i], pattern[j]] += cases
            swapped = Counter({(b, a): cases for (a, b), cases in together.items()})
            both_ways = _counted(first, second, together), _counted(second, first, swapped)
            pairs.append(max(both_ways, key=lambda pair: pair.only_worse))
        # Where a run stopped can depend on its results, which would make a test too eager.
        stopped = [pair for pair in pairs if {pair.worse, pair.better} & self._incomplete]
        return _tested([p for p in pairs if not {p.worse, p.better} & self._incomplete]) + stopped


def _interest(row: CaseRow) -> tuple[bool, int, int]:
    pattern = row.pattern
    unknown = sum(standing not in ("pass", "excluded") for standing in pattern)
    return not differs(pattern), -sum(standing in FAILED for standing in pattern), -unknown


def _counted(worse: str, better: str, together: Counter[tuple[Standing, Standing]]) -> Pair:
    scored = only_worse = only_better = left_out = doubtful = 0
    for (first, second), cases in together.items():
        if {first, second} <= {*FAILED, "pass"}:
            scored += cases
            if first in FAILED and second == "pass":
                only_worse += cases
            elif first == "pass" and second in FAILED:
                only_better += cases
        elif {first, second} != {"excluded"}:
            left_out += cases
            if first not in FAILED and second != "pass":
                doubtful += cases
    return Pair(worse, better, scored, only_worse, only_better, left_out, doubtful)


def _tested(pairs: Sequence[Pair]) -> list[Pair]:
    """A difference must also hold with every doubtful case counted against the better target."""
    seen = holm([mcnemar(pair.only_worse, pair.only_better) for pair in pairs])
    at_worst = holm(
        [mcnemar(p.only_worse, min(p.only_worse, p.only_better + p.doubtful)) for p in pairs]
    )
    found = []
    for pair, p_value, worst in zip(pairs, seen, at_worst, strict=True):
        if not pair.scored:
            found.append(pair._replace(conclusion="no pairs"))
            continue
        conclusion: Conclusion = "unsettled" if p_value <= LEVEL else "within chance"
        if worst <= LEVEL:
            conclusion = "beyond chance"
        found.append(pair._replace(p_value=p_value, conclusion=conclusion))
    return sorted(found, key=lambda pair: (pair.p_value is None, pair.p_value or 0))
