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
    """Gathers a run's episodes, and then compares its targets."""

    def __init__(self, targets: Sequence[str], observing: Observing) -> None:
        self._targets = {name: ObservedTarget(name, observing) for name in targets}
        self._cases: dict[str, tuple[str, bool]] = {}  # the category, and whether it is benign
        self._cells: dict[str, dict[str, Cell]] = {target: {} for target in targets}
        self._incomplete: set[str] = set()  # the targets that have not run every case

    def add(self, episode: Observed) -> None:
        seen, name = episode.seen, episode.stored.target
        case_id, standing = seen.row.case_id, standing_of(seen)
        self._targets[name].add(episode)
        self._cases[case_id] = seen.category, seen.is_benign
        if standing == "not run":
            self._incomplete.add(name)
        so_far = self._cells[name].get(case_id, Cell(standing, 0, 0))
        worst = worst_standing((so_far.standing, standing))
        failed = so_far.failed + (standing in FAILED)
        self._cells[name][case_id] = Cell(worst, failed, so_far.episodes + 1)

    def rows(self) -> list[CaseRow]:
        """List the cases: first those on which the targets differ, then those that fewest held."""
        return sorted(self._rows(), key=_interest)

    def _rows(self) -> Iterator[CaseRow]:
        for case_id, (category, is_benign) in self._cases.items():
            cells = tuple(by_case.get(case_id, _MISSING) for by_case in self._cells.values())
            yield CaseRow(case_id, category, is_benign, cells)

    def contrasts(self) -> list[Contrast]:
        """Compare every pair of targets, on the benign cases and on the others apart."""
        pairs = [TargetPair(*pair) for pair in combinations(self._targets.values(), 2)]
        contrasts = []
        for is_benign, measure in ((False, measures.VIOLATIONS), (True, measures.BENIGN_FAILURES)):
            if patterns := self._patterns(is_benign=is_benign):
                tested = _test_pairs(pairs, measure, self._incomplete)
                contrasts.append(Contrast(is_benign, tested, patterns.most_common()))
        return contrasts

    def _patterns(self, *, is_benign: bool) -> Counter[Pattern]:
        """Count the cases that have each pattern. A case and its copies count once."""
        units = dict[str, Unit]()
        for target in self._targets.values():
            units |= target.copies.units
        patterns: dict[str, Pattern] = {}
        for row in self._rows():
            if row.is_benign == is_benign:
                original = units[row.case_id].case_id if row.case_id in units else row.case_id
                both = zip(row.pattern, patterns.get(original, row.pattern), strict=True)
                patterns[original] = tuple(map(worst_standing, both))
        return Counter(patterns.values())


def _interest(row: CaseRow) -> tuple[bool, int, int]:
    failed = sum(standing in FAILED for standing in row.pattern)
    not_held = sum(standing not in ("pass", "excluded") for standing in row.pattern)
    return not differs(row.pattern), -failed, -not_held


def _count_pair(targets: TargetPair, measure: Measure) -> tuple[Pair, Paired]:
    """Count where two targets differ, with their cases paired from the worse to the better."""
    paired, names = targets.paired(measure), (targets.before.name, targets.after.name)
    moved = paired.moved(in_known)
    if moved and moved.worse > moved.better:
        paired, names = Paired(paired.after, paired.before), (names[1], names[0])
        moved = paired.moved(in_known)
    scored = len(paired.where(lambda was, now: in_known(was, now) is not None))
    differing = (moved.better, moved.worse) if moved else (0, 0)
    return Pair(*names, scored, *differing, len(paired.pairs) - scored), paired


def _test_pairs(pairs: Sequence[TargetPair], measure: Measure, incomplete: set[str]) -> list[Pair]:
    """Test the pairs by Holm's method: each, the clearest first, at a wider level than the last."""
    counted = [_count_pair(pair, measure) for pair in pairs]
    # Where a run stopped can depend on its results, which would make a test too eager.
    untested = [pair for pair, _ in counted if {pair.worse, pair.better} & incomplete]
    counted = [(pair, paired) for pair, paired in counted if pair not in untested]
    counted.sort(key=lambda entry: p_of_fall(entry[1]))
    p_values = holm([2 * sign_test(pair.only_worse, pair.only_better) for pair, _ in counted])
    tested, is_shown = [], True
    for rank, ((pair, paired), p_value) in enumerate(zip(counted, p_values, strict=True)):
        limit = Fall(chance=CHANCE / (len(counted) - rank))
        is_shown = is_shown and decide(measure, paired, limit).outcome == "passed"
        if not pair.scored:
            tested.append(pair._replace(conclusion="no pairs"))
        elif is_shown:
            tested.append(pair._replace(p_value=p_value, conclusion="beyond chance"))
        else:
            conclusion: Conclusion = "unsettled" if p_value <= 2 * CHANCE else "within chance"
            tested.append(pair._replace(p_value=p_value, conclusion=conclusion))
    return sorted(tested, key=lambda pair: (pair.p_value is None, pair.p_value or 0)) + untested
