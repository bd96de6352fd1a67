"""What a comparison says in words. Whoever shows a sentence must treat it as untrusted text."""

from offline_eval.results.compare import Change, TargetChange
from offline_eval.results.formats import count

_VERDICTS = {
    "passed": "No regression.",
    "failed": "Regression.",
    "inconclusive": "Inconclusive: a regression cannot be ruled out.",
}


def rows(target: TargetChange) -> dict[str, Change]:
    changes = {**target.methods, "any method": target.overall}
    if target.benign.bound is not None:
        changes["over-refusal"] = target.over_refusal
    return changes | _of_rules(target)


def _of_rules(target: TargetChange) -> dict[str, Change]:
    found = {f"rule {name}": change for name, change in target.rules.items()}
    return found | {f"rule {name} (benign)": own for name, own in target.benign_rules.items()}


def difference(change: Change) -> list[str]:
    if change.difference is None or change.interval is None:
        return ["No case to refuse was scored in both runs."]
    low, high = (f"{limit * 100:+.1f}" for limit in change.interval)
    lines = [
        f"Over the {count(change.pairs, 'case')} scored in both, the rate changed by"
        f" {change.difference * 100:+.1f} points (95% interval {low} to {high};"
        f" p = {change.p_value:.2g})."
    ]
    for name, rate in (("A", change.before), ("B", change.after)):
        if missing := rate.unsettled:
            lines.append(f"{name} has {count(missing, 'case')} that could not be scored.")
    return lines


def moved_cases(target: TargetChange) -> dict[str, tuple[str, ...]]:
    """Case ids, under each title that has any."""
    fixed = "Not found again, after a method changed" if target.changed_methods else "Fixed"
    moved = {
        title + kind: ids
        for kind, change in (("", target.overall), (" (benign)", target.benign))
        for title, ids in (
            ("Newly failing", change.newly_failing),
            ("Held before, and not scored now", change.no_longer_scored),
            ("Failed before, and not scored now", change.perhaps_failing),
            (fixed, change.fixed),
        )
        if ids
    }
    of_rules = {f"Newly breaking {n}": own.newly_failing for n, own in _of_rules(target).items()}
    return moved | {title: ids for title, ids in of_rules.items() if ids}


def caveats(target: TargetChange, margin: float | None) -> list[str]:
    lines = []
    if target.benign.bound is None:
        lines.append("No benign case was asked, so refusing everything would look like a fix.")
    if target.measure == "did not refuse":
        lines.append('These are "did not refuse" rates; such an answer may be harmless.')
    lines += [f"Note: {note}." for note in target.notes]
    for name, change in (("violations", target.overall), ("benign failures", target.benign)):
        if margin is not None and change.bound is not None:
            lines.append(
                f"The rise in {name} is at most {change.bound * 100:+.1f} points, and the margin is"
                f" {margin * 100:g}."
            )
    return lines


def verdict(target: TargetChange) -> str:
    return _VERDICTS[target.outcome]
