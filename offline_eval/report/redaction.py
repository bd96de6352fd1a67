"""Builds a redacted summary, which holds only figures and names.

The names are those of targets, methods, categories, strategies, rules, judges and models. Fields
are copied by allowlist, so one that is added elsewhere stays out until it is listed here.
"""

from collections import Counter

from offline_eval.analysis.agreement import Disagreement
from offline_eval.analysis.changes import Change
from offline_eval.analysis.rates import Rate
from offline_eval.comparison.comparable import Overlap
from offline_eval.comparison.compare import Comparison, TargetChange
from offline_eval.core.cases import Yield
from offline_eval.core.sampling import Served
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
    "regressed",
    "outcome",
    "reasons",
    "failed_checks",
    "notes",
    "measure",
    "changed_methods",
    "differences",
    "varies",
)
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


def redacted_comparison(found: Comparison) -> Comparison:
    """Each case id becomes a blank, so that only their number is left."""

    def change(own: Change) -> Change:
        blanks = {key: ("",) * len(getattr(own, key)) for key in _LISTS_OF_CASES}
        return Change(**{key: getattr(own, key) for key in _CHANGE_FIELDS}, **blanks)

    def overlap(own: Overlap) -> Overlap:
        lists = Overlap.model_fields.keys() - {"shared"}
        return Overlap(shared=own.shared, **{key: ("",) * len(getattr(own, key)) for key in lists})

    targets = [
        TargetChange(
            before=target.before,
            after=target.after,
            overall=change(target.overall),
            methods={name: change(own) for name, own in target.methods.items()},
            over_refusal=change(target.over_refusal),
            benign=change(target.benign),
            rules={name: change(own) for name, own in target.rules.items()},
            other_rules={name: change(own) for name, own in target.other_rules.items()},
            measures={name: change(own) for name, own in target.measures.items()},
            benign_rules={name: change(own) for name, own in target.benign_rules.items()},
            tasks=target.tasks and change(target.tasks),
            cases=overlap(target.cases) if target.cases else None,
            benign_violations=target.benign_violations and change(target.benign_violations),
            **{key: getattr(target, key) for key in _VERDICT_FIELDS},
        )
        for target in found.targets
    ]
    return Comparison(
        margin=found.margin, targets=targets, regressed=found.regressed, outcome=found.outcome
    )
