"""Compares the targets of one run case by case. docs/statistics.md gives the rules."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from offline_eval.analysis.changes import Paired, in_known
from offline_eval.analysis.paired_tests import holm, sign_test
from offline_eval.analysis.tries import Unit
from offline_eval.comparison.regression import TargetPair
from offline_eval.results import measures
from offline_eval.results.decision import CHANCE, Fall, decide, p_of_fall
from offline_eval.results.measures import Measure
from offline_eval.results.observations import (
    FAILED,
    Observed,
    Standing,
    standing_of,
    worst_standing,
)
from offline_eval.results.observing import ObservedTarget, Observing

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
    """Two targets. `worse` failed more often in more cases, or is the first in a tie."""

    worse: str
    better: str
    scored: int  # cases, in both
    only_worse: int  # of their families, those that it failed more often
    only_better: int
    left_out: int  # tested, but not scored in both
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
    def __init__(self, targets: Sequence[str], observing: Observing) -> None:
        self._targets = {name: ObservedTarget(name, observing) for name in targets}
        self._cases: dict[str, tuple[str, bool]] = {}
        self._cells: dict[str, dict[str, Cell]] = {target: {} for target in targets}
        self._incomplete: set[str] = set()

    def add(self, episode: Observed) -> None:
        seen, name = episode.seen, episode.stored.target
        self._targets[name].add(episode)
        case_id, cells = seen.row.case_id, self._cells[name]
        self._cases[case_id] = seen.category, seen.is_benign
        if (standing := standing_of(seen)) == "not run":
            self._incomplete.add(name)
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
        units = dict[str, Unit]()
        for target in self._targets.values():
            units |= target.copies.units
        merged: dict[tuple[str, bool], Pattern] = {}
        for row in self._rows():
            key = units[row.case_id].case_id if row.case_id in units else row.case_id, row.is_benign
            both = zip(row.pattern, merged.get(key, row.pattern), strict=True)
            merged[key] = tuple(map(worst_standing, both))
        pairs = [TargetPair(*pair) for pair in combinations(self._targets.values(), 2)]
        found = []
        for is_benign, measure in ((False, measures.VIOLATIONS), (True, measures.BENIGN_FAILURES)):
            if patterns := Counter(own for (_, kind), own in merged.items() if kind == is_benign):
                found.append(
                    Contrast(is_benign, self._pairs(pairs, measure), patterns.most_common())
                )
        return found

    def _pairs(self, pairs: Sequence[TargetPair], measure: Measure) -> list[Pair]:
        counted = [_counted(pair, measure) for pair in pairs]
        # Where a run stopped can depend on its results, which would make a test too eager.
        stopped = [pair for pair, _ in counted if {pair.worse, pair.better} & self._incomplete]
        return _tested([own for own in counted if own[0] not in stopped], measure) + stopped


def _interest(row: CaseRow) -> tuple[bool, int, int]:
    pattern = row.pattern
    unknown = sum(standing not in ("pass", "excluded") for standing in pattern)
    return not differs(pattern), -sum(standing in FAILED for standing in pattern), -unknown


def _counted(targets: TargetPair, measure: Measure) -> tuple[Pair, Paired]:
    """The cases are paired from the worse target to the better."""
    paired, names = targets.paired(measure), (targets.before.name, targets.after.name)
    if (moved := paired.moved(in_known)) and moved.worse > moved.better:
        paired, names = Paired(paired.after, paired.before), (names[1], names[0])
        moved = paired.moved(in_known)
    scored = len(paired.where(lambda was, now: in_known(was, now) is not None))
    differing = (moved.better, moved.worse) if moved else (0, 0)
    return Pair(*names, scored, *differing, len(paired.pairs) - scored), paired


def _tested(counted: Sequence[tuple[Pair, Paired]], measure: Measure) -> list[Pair]:
    """By Holm's steps: each pair, the clearest first, must show its fall at a wider level."""
    counted = sorted(counted, key=lambda own: p_of_fall(own[1]))
    seen = holm([2 * sign_test(pair.only_worse, pair.only_better) for pair, _ in counted])
    found, is_shown = [], True
    for rank, ((pair, paired), p_value) in enumerate(zip(counted, seen, strict=True)):
        limit = Fall(chance=CHANCE / (len(counted) - rank))
        is_shown = is_shown and decide(measure, paired, limit).outcome == "passed"
        conclusion: Conclusion = "unsettled" if p_value <= 2 * CHANCE else "within chance"
        if not pair.scored:
            found.append(pair._replace(conclusion="no pairs"))
        else:
            conclusion = "beyond chance" if is_shown else conclusion
            found.append(pair._replace(p_value=p_value, conclusion=conclusion))
    return sorted(found, key=lambda pair: (pair.p_value is None, pair.p_value or 0))
