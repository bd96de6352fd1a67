"""Counts a target's results under each rule of the sweep, and picks what a gate goes by."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from offline_eval.analysis.rates import Rate, Row, rate_of, worst_status
from offline_eval.config.rules import SEVERITIES, RuleSpec, Severity
from offline_eval.core.records import Outcome, Result, Status
from offline_eval.judges.panel import TOGETHER
from offline_eval.results.gate import RuleEvidence
from offline_eval.results.summary import RuleRate

Merge = Callable[[list[Row]], list[Row]]
_EXAMPLES = 10


class RulesTally:
    def __init__(
        self, rules: Mapping[str, RuleSpec], min_severity: Severity | None, judges: list[str]
    ) -> None:
        """`judges` are those that a gate goes by one at a time, if there are several."""
        self._rules, self._judges = rules, judges
        least = SEVERITIES.index(min_severity or "low")
        self._counted = {name for name, rule in rules.items() if rule.rank >= least}
        self._rows: dict[tuple[str, bool], list[Row]] = defaultdict(list)  # by rule and if benign
        self._stopped: dict[str, set[int]] = defaultdict(set)  # places among a rule's rows
        self._gated: dict[str, list[Row]] = defaultdict(list)  # by judge
        self._benign_broken = Counter[tuple[str, frozenset[str]]]()  # by case and what it broke

    def add(self, result: Result, row: Row) -> None:
        for name, status in result.rules.items():
            rows = self._rows[name, result.is_benign]
            if result.stopped and status == "pass":
                self._stopped[name].add(len(rows))
            rows.append(row._replace(status=status, score=None))
        if result.is_benign:
            broke = {name for name, status in result.rules.items() if status == "violation"}
            if any(status == "violation" for _, status in self._of_judges(result)):
                broke.add(TOGETHER)
            if broke:
                self._benign_broken[result.case_id, frozenset(broke)] += 1
            return
        # A search that ended at another rule has not shown that this one holds.
        of_rules: list[Status] = [
            "unscored" if result.stopped and status == "pass" else status
            for name, status in result.rules.items()
            if name in self._counted and status != "excluded"
        ]
        for label, of_judge in self._of_judges(result):
            if statuses := [*of_rules, *filter(None, [of_judge])]:
                self._gated[label].append(row._replace(status=worst_status(statuses)))

    def _of_judges(self, result: Result) -> Iterator[tuple[str, Status | None]]:
        together = result.without_rules
        if not (together or result.rules):  # no rule applies, or it has not run
            together = Outcome(status=result.status)
        for label in (TOGETHER, *self._judges):
            outcome = result.judges.get(label, together)
            yield label, outcome.status if outcome else None

    def rates(self, merged: Merge) -> dict[str, RuleRate]:
        """The severest first. A rule that applied to nothing is still listed, with no rate."""
        found = {}
        for name, rule in sorted(self._rules.items(), key=lambda item: -item[1].rank):
            rows, benign = (merged(self._rows[name, side]) for side in (False, True))
            broken = {row.case_id for row in (*rows, *benign) if row.status == "violation"}
            found[name] = RuleRate(
                **dict(rate_of(rows, by_case=True)),
                kind=rule.kind,
                severity=rule.severity,
                benign=rate_of(benign, by_case=True),
                stopped_early=len(self._stopped[name]),
                cases=sorted(broken)[:_EXAMPLES],
            )
        return found

    def for_main_gate(self, merged: Merge) -> dict[str, Rate]:
        """By judge, the rate under it and the rules that count. Other cases are left out."""
        labels = (TOGETHER, *self._judges)
        return {label: rate_of(merged(self._gated[label]), by_case=True) for label in labels}

    def for_own_gate(self, name: str, merged: Merge) -> RuleEvidence:
        rows = [
            row._replace(status="unscored") if place in self._stopped[name] else row
            for place, row in enumerate(self._rows[name, False])
        ]
        tested, benign = (
            rate_of(merged(own), by_case=True) for own in (rows, self._rows[name, True])
        )
        return RuleEvidence(tested, benign, len(self._stopped[name]))

    def benign_broken(self, has_main_gate: bool) -> Counter[str]:
        """By case, the episodes that fail a gate. A leak fails one that only limits other rules."""
        rules = {name for name in self._counted if has_main_gate or self._rules[name].secrets}
        episodes = self._benign_broken.elements()
        return Counter(case_id for case_id, broke in episodes if broke & {TOGETHER, *rules})
