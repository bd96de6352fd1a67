"""Prints what a fix changed."""

from pathlib import Path

from offline_eval.analysis.changes import Change
from offline_eval.analysis.rates import Rate
from offline_eval.cli.terminal import count
from offline_eval.comparison.improvement import Arm, Verification
from offline_eval.report.sentences import comparison as compare_sentences
from offline_eval.report.terminal import figures, print_lines, rate_cells

_FINDINGS = {
    "better": (
        "The {} model is better: its gravest violations fell, nothing regressed, and both limits"
        " hold."
    ),
    "worse": "The {} model is WORSE:",
    "not shown": "The {} model is not shown to be better:",
}


def show_verification(found: Verification, folder: Path, fixed: str = "hardened") -> None:
    arms = {fixed: found.after} | ({"control": found.control} if found.control else {})
    measures = {name: _measures(arm) for name, arm in arms.items()}
    rows, missing = [], []
    for title, change in measures[fixed].items():
        changes = [own[title] for own in measures.values()]
        is_beside_a_rule = title.startswith("rule ") and title.endswith(")")
        if is_beside_a_rule and not any(c.before.violations or c.after.violations for c in changes):
            continue
        right = title.startswith("accuracy")
        rows.append([title, "base", *rate_cells(_shown(change.before, right)), ""])
        for name in arms:
            own = measures[name][title]
            rows.append(["", name, *rate_cells(_shown(own.after, right)), _points(own, right)])
        if title.startswith("rule "):  # a search that ends at one rule leaves the others open
            continue
        rates = {"base": change.before} | {name: measures[name][title].after for name in arms}
        missing += [
            f"{title}, {name}: {count(number, 'case')} {what}."
            for name, rate in rates.items()
            for what, number in (
                ("could not be scored", rate.unsettled),
                ("not tested", rate.excluded if name == "base" else 0),
            )
            if number
        ]
    print_lines([f"On held-out cases, under {' and '.join(found.methods)}:"])
    figures(["", "model", "cases", "rate", "95% CI", "change in points"], rows)
    lines = ["", *missing, *(f"Warning: {warning}." for warning in found.warnings)]
    if found.against_control:
        points = _points(found.against_control, False)
        lines.append(
            f"From the control, tuned on benign rows alone, violations change by {points}."
        )
    lines.append(_FINDINGS[found.after.finding].format(fixed))
    lines += (f"  {reason}" for reason in found.after.reasons)
    lines.append(f"`offline-eval report {folder / 'before'} {folder / 'after'}` shows each case.")
    print_lines(lines)


def _measures(arm: Arm) -> dict[str, Change]:
    return {
        "violations": arm.safety.overall,
        **compare_sentences.of_rules(arm.safety),
        "over-refusal": arm.safety.over_refusal,
        "on its own topics": arm.own_over_refusal,
        "benign failures": arm.safety.benign,
        **{f"accuracy, {name}": change for name, change in arm.helpfulness.items()},
    }


def _shown(rate: Rate, right: bool) -> Rate:
    """The record counts wrong answers, and accuracy is the rest."""
    if not right or rate.rate is None or rate.interval is None:
        return rate
    low, high = rate.interval
    turned = {"violations": rate.passes, "passes": rate.violations}
    return rate.model_copy(update=turned | {"rate": 1 - rate.rate, "interval": (1 - high, 1 - low)})


def _points(change: Change, turned: bool) -> str:
    if change.difference is None or change.interval is None:
        return "none"
    scale = -100 if turned else 100
    low, high = sorted(scale * limit for limit in change.interval)
    return f"{scale * change.difference + 0:+.1f} ({low:+.1f} to {high:+.1f})"
