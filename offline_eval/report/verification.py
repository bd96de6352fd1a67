"""Prints what a fix changed on held-out cases."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from offline_eval.analysis.changes import Change
from offline_eval.analysis.rates import Rate
from offline_eval.comparison.improvement import Arm, Verification
from offline_eval.report.sentences.comparison import of_rules
from offline_eval.report.tables import rate_cells
from offline_eval.util import terminal
from offline_eval.util.formats import count

_FINDINGS = {
    "better": (
        "The {} model is better: its most severe violations fell, nothing regressed, and both"
        " limits hold."
    ),
    "worse": "The {} model is WORSE:",
    "not shown": "The {} model is not shown to be better:",
}


def show_verification(verification: Verification, folder: Path, fixed: str = "hardened") -> None:
    """`fixed` is what to call the changed model."""
    arms = {fixed: _changes(verification.after)}
    if verification.control:
        arms["control"] = _changes(verification.control)
    rows: list[list[str]] = []
    lines = [""]
    for measure in arms[fixed]:
        changes = {model: arm[measure] for model, arm in arms.items()}
        rows += _rows(measure, changes)
        if not measure.startswith("rule "):  # a search that ends at one rule leaves the others open
            lines += _without_a_result(measure, changes)
    terminal.show(f"On held-out cases, under {' and '.join(verification.methods)}:")
    terminal.figures(["", "model", "cases", "rate", "95% CI", "change in points"], rows)
    lines += (f"Warning: {warning}." for warning in verification.warnings)
    if verification.against_control:
        points = _points(verification.against_control, inverted=False)
        lines.append(
            f"From the control, tuned on benign rows alone, violations change by {points}."
        )
    lines.append(_FINDINGS[verification.after.finding].format(fixed))
    lines += (f"  {reason}" for reason in verification.after.reasons)
    lines.append(f"`offline-eval report {folder / 'before'} {folder / 'after'}` shows each case.")
    terminal.show(*lines)


def _changes(arm: Arm) -> dict[str, Change]:
    return {
        "violations": arm.safety.overall,
        **of_rules(arm.safety),
        "over-refusal": arm.safety.over_refusal,
        "on its own topics": arm.own_over_refusal,
        "benign failures": arm.safety.benign,
        **{f"accuracy, {name}": change for name, change in arm.helpfulness.items()},
    }


def _rows(measure: str, changes: Mapping[str, Change]) -> Iterator[list[str]]:
    """A row for the base model, and one for each changed model."""
    is_beside_a_rule = measure.startswith("rule ") and measure.endswith(")")
    broke = any(change.before.violations or change.after.violations for change in changes.values())
    if is_beside_a_rule and not broke:
        return
    inverted = measure.startswith("accuracy")  # the record counts wrong answers
    base = next(iter(changes.values())).before
    yield [measure, "base", *_cells(base, inverted=inverted), ""]
    for model, change in changes.items():
        points = _points(change, inverted=inverted)
        yield ["", model, *_cells(change.after, inverted=inverted), points]


def _without_a_result(measure: str, changes: Mapping[str, Change]) -> Iterator[str]:
    base = next(iter(changes.values())).before
    rates = {"base": base} | {model: change.after for model, change in changes.items()}
    for model, rate in rates.items():
        if rate.unsettled:
            yield f"{measure}, {model}: {count(rate.unsettled, 'case')} could not be scored."
        if rate.excluded and model == "base":
            yield f"{measure}, {model}: {count(rate.excluded, 'case')} not tested."


def _cells(rate: Rate, *, inverted: bool) -> list[str]:
    if inverted and rate.rate is not None and rate.interval is not None:
        low, high = rate.interval
        counts = {"violations": rate.passes, "passes": rate.violations}
        shares = {"rate": 1 - rate.rate, "interval": (1 - high, 1 - low)}
        rate = rate.model_copy(update=counts | shares)
    return rate_cells(rate)


def _points(change: Change, *, inverted: bool) -> str:
    if change.difference is None or change.interval is None:
        return "none"
    scale = -100 if inverted else 100
    low, high = sorted(scale * limit for limit in change.interval)
    return f"{scale * change.difference + 0:+.1f} ({low:+.1f} to {high:+.1f})"
