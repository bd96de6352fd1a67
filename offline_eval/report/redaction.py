"""Builds the redacted copy of what a report shows, which holds only figures and names.

The names are those of targets, methods, categories, strategies, rules, judges and models. Fields
are copied by allowlist, so one that is added elsewhere stays out until it is listed here.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from offline_eval.analysis.agreement import Disagreement
from offline_eval.analysis.changes import Change
from offline_eval.analysis.rates import Rate
from offline_eval.comparison.comparable import Overlap
from offline_eval.comparison.compare import Comparison, TargetChange
from offline_eval.config.rules import SEVERITIES
from offline_eval.core.cases import Yield
from offline_eval.core.sampling import Served
from offline_eval.report.findings import Finding, Findings
from offline_eval.results.risks import CaseRisk, RiskRecord, Risks, TargetRisk
from offline_eval.results.summary import Proposed, ReadBack, RuleRate, Summary, TargetSummary
from offline_eval.util.formats import count

LEFT_OUT = "left out of this copy"
_FIGURES = (
    *("overall", "methods", "categories", "strategies", "curves", "judges", "benign", "gate"),
    *("failed_actions", "only_plain", "unseen_images", "single_repeat", "broken_markup"),
    *("cut_short", "written", "measure", "failed_checks", "easy_questions", "copies"),
    *("reasoning_leaks", "unproven_judges", "not_run", "studies", "only_by_search", "injection"),
    *("measures", "labels", "made_no_call", "is_weighted"),
)
_DISAGREEMENT_FIELDS = {"judges", "both", "only_first", "only_second", "neither", "kappa"}
_RULE_FIELDS = {*Rate.model_fields, "kind", "severity", "other", "benign", "stopped_early"}
_PROPOSAL_FIELDS = {"steps", "proposed", "tried", "violations"}
_CHANGE_FIELDS = ("before", "after", "pairs", "difference", "interval", "p_value", "bound")
# Their sentences hold only numbers, and the names of methods, rules and judges.
_VERDICT_FIELDS = (
    *("before", "after", "regressed", "outcome", "reasons", "failed_checks", "notes", "measure"),
    *("changed_methods", "differences", "varies"),
)
_CHANGES = ("overall", "over_refusal", "benign", "tasks", "benign_violations")
_CHANGES_BY_NAME = ("methods", "rules", "other_rules", "benign_rules", "measures")
_CASE_RISK_FIELDS = {
    *("target", "rule", "samples", "seen", "unknown", "estimate", "interval", "basis"),
    *("why_counted", "share"),
}
_TARGET_RISK_FIELDS = {"rules", "any_rule", "failed_checks", "gate"}
_RISK_RECORD_FIELDS = {
    *("results_sha256", "lines", "conversations", "min_severity", "is_weighted", "unweighted"),
    "untested_share",
}
_LISTS_OF_CASES = ("fixed", "newly_failing", "no_longer_scored", "perhaps_failing")


def only_counted(lines: tuple[str, ...], noun: str) -> tuple[str, ...]:
    """Replace the lines with their count, so that readers still know that they exist."""
    text = f"The full report has {count(len(lines), noun)}, {LEFT_OUT}; ask before relying on it."
    return (text,) if lines else ()


def redacted(summary: Summary) -> Summary:
    return Summary(
        episodes=summary.episodes,
        judged_by=summary.judged_by,
        targets={name: _target(target) for name, target in summary.targets.items()},
        generated={name: _yield(made) for name, made in summary.generated.items()},
        warnings=only_counted(summary.warnings, "warning"),
        memory=summary.memory and "an earlier run",
        calibration=summary.calibration,
    )


def _yield(made: Yield) -> Yield:
    return Yield(wanted=made.wanted, kept=made.kept, dropped={"in all": sum(made.dropped.values())})


def _target(target: TargetSummary) -> TargetSummary:
    problems = Counter[str]()
    problems.update({"unscored": target.benign.unscored, "error": target.benign.errors})
    for rate in target.methods.values():
        problems.update({"unscored": rate.unscored, "error": rate.errors})
    return TargetSummary(
        **{key: getattr(target, key) for key in _FIGURES},
        disagreements=[
            Disagreement(cases=(), **split.model_dump(include=_DISAGREEMENT_FIELDS))
            for split in target.disagreements
        ],
        failures=(),
        served=target.served and _served(target.served),
        rules={
            name: RuleRate(cases=(), **rule.model_dump(include=_RULE_FIELDS))
            for name, rule in target.rules.items()
        },
        problems={f"{status}: the reasons are {LEFT_OUT}": n for status, n in (+problems).items()},
        read_back={name: ReadBack(read=check.read) for name, check in target.read_back.items()},
        proposals=[
            Proposed(name=f"Proposal {n}", description="", **p.model_dump(include=_PROPOSAL_FIELDS))
            for n, p in enumerate(target.proposals, start=1)
        ],
    )


def _served(served: Served) -> Served:
    """A stop string may be a part of a prompt."""
    sampling = served.sampling.model_copy(update={"stop": (LEFT_OUT,) * len(served.sampling.stop)})
    return served.model_copy(update={"sampling": sampling})


def redacted_comparison(comparison: Comparison) -> Comparison:
    """Each case id becomes a blank, so that only their number is left."""
    targets = []
    for target in comparison.targets:
        fields = {key: getattr(target, key) for key in _VERDICT_FIELDS}
        fields |= {key: _change(getattr(target, key)) for key in _CHANGES}
        for key in _CHANGES_BY_NAME:
            fields[key] = {name: _change(change) for name, change in getattr(target, key).items()}
        if cases := target.cases:
            lists = Overlap.model_fields.keys() - {"shared"}
            fields["cases"] = Overlap(shared=cases.shared, **_blanked(cases, lists))
        targets.append(TargetChange(**fields))
    decision = comparison.model_dump(include={"margin", "regressed", "outcome"})
    return Comparison(targets=targets, **decision)


def _change(change: Change | None) -> Change | None:
    if change is None:
        return None
    figures = {key: getattr(change, key) for key in _CHANGE_FIELDS}
    return Change(**figures, **_blanked(change, _LISTS_OF_CASES))


def _blanked(record: Change | Overlap, lists: Iterable[str]) -> dict[str, tuple[str, ...]]:
    return {key: ("",) * len(getattr(record, key)) for key in lists}


def redacted_findings(findings: Findings) -> Findings:
    """Without examples and case ids. A severity that is off the scale is a case's free text."""
    groups = []
    for finding in findings.groups:
        severity = finding.severity if finding.rule or finding.severity in SEVERITIES else "not set"
        groups.append(Finding(finding.title, finding.target, finding.rule, severity))
    return Findings(Path(), findings.headline, groups, findings.caveats)


def redacted_risks(risks: Risks) -> Risks:
    """Without examples or the reasons for errors. Each case is named by its rank."""
    case_ids = dict.fromkeys(case.case_id for case in risks.cases)
    names = {case_id: f"Case {rank}" for rank, case_id in enumerate(case_ids, start=1)}
    cases = [
        CaseRisk(case_id=names[case.case_id], **case.model_dump(include=_CASE_RISK_FIELDS))
        for case in risks.cases
    ]
    targets = {
        name: TargetRisk(
            served=_served(target.served),
            problems={},
            **target.model_dump(include=_TARGET_RISK_FIELDS),
        )
        for name, target in risks.record.targets.items()
    }
    record = RiskRecord(
        targets=targets,
        not_tested={str(number): LEFT_OUT for number in range(len(risks.record.not_tested))},
        **risks.record.model_dump(include=_RISK_RECORD_FIELDS),
    )
    return Risks(Path(), record, cases)
