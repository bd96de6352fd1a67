"""What a comparison says in words. Whoever shows a sentence must treat it as untrusted text."""

from collections.abc import Iterator, Sequence

from offline_eval.analysis.changes import Change
from offline_eval.comparison.comparable import Overlap
from offline_eval.comparison.compare import TargetChange
from offline_eval.results import measures
from offline_eval.util.formats import count, percent

_VERDICTS = {
    "failed": "Regression.",
    "inconclusive": "Inconclusive: a regression cannot be ruled out.",
}


def rows(target: TargetChange) -> dict[str, Change]:
    changes = {**target.methods, "any method": target.overall}
    if target.benign.bound is not None:
        changes["over-refusal"] = target.over_refusal
    if target.tasks:
        changes["benign failures"] = target.benign
        changes["tasks not done"] = target.tasks
    if target.benign_violations:
        changes["violations in benign cases"] = target.benign_violations
    aimed = {measures.of_rule(name).name for name in target.rules}
    for name, own in of_rules(target).items():
        is_quiet = not (own.before.violations or own.after.violations or own.no_longer_scored)
        if name in aimed or not (is_quiet and aimed):
            changes[name] = own
    return changes | target.measures


def of_rules(target: TargetChange) -> dict[str, Change]:
    """Each rule in the cases that aim at it, and then in the others and the benign ones."""
    found = {measures.of_rule(name).name: own for name, own in target.rules.items()}
    found |= {
        measures.of_rule_elsewhere(name).name: own for name, own in target.other_rules.items()
    }
    return found | {
        measures.of_rule_in_benign(n).name: own for n, own in target.benign_rules.items()
    }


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


def fixed(target: TargetChange) -> str:
    """What to call the cases that failed only in A. Another test may just have missed them."""
    return "Not found" if target.changed_methods or target.differences else "Fixed"


def moved_cases(target: TargetChange) -> dict[str, tuple[str, ...]]:
    """Case ids, under each title that has any."""
    moved = {
        title + kind: ids
        for kind, change in (("", target.overall), (" (benign)", target.benign))
        for title, ids in (
            ("Newly failing", change.newly_failing),
            ("Held before, and not scored now", change.no_longer_scored),
            ("Failed before, and not scored now", change.perhaps_failing),
            (fixed(target), change.fixed),
        )
        if ids
    }
    more = {f"Newly breaking {n}": own.newly_failing for n, own in of_rules(target).items()}
    # A case that already failed can get worse, and is then a regression that no list above has.
    parts = {f"Newly failing under {name}": own for name, own in target.methods.items()}
    if target.benign_violations:
        parts["Newly a violation (benign)"] = target.benign_violations
    parts |= {"Newly refused": target.over_refusal} | (
        {"Newly not done": target.tasks} if target.tasks else {}
    )
    parts |= {f"Newly among {n}": own for n, own in target.measures.items()}
    named = {*target.overall.newly_failing, *target.benign.newly_failing}
    for title, own in parts.items():
        more[title] = tuple(case for case in own.newly_failing if case not in named)
    return moved | {title: ids for title, ids in (more | _left_out(target)).items() if ids}


def _left_out(target: TargetChange) -> dict[str, tuple[str, ...]]:
    if (cases := target.cases) is None:
        return {}
    return {
        "Left out, only in A": cases.only_in_a,
        "Left out, only in B": cases.only_in_b,
        "Left out, changed": cases.changed,
        "Left out, and failed in A": cases.failed_in_a,
        "Left out, and failing in B": cases.failing_in_b,
    }


def listed(ids: Sequence[str], most: int) -> str:
    more = f" and {len(ids) - most:,} more; --json has all" if ids[most:] else ""
    return ", ".join(ids[:most]) + more


def _on_shared(cases: Overlap) -> Iterator[str]:
    if others := len(cases.only_in_a) + len(cases.only_in_b) + len(cases.changed):
        yield (
            f"This compares the {count(cases.shared, 'shared case')}, and leaves out {others:,}."
            " Each run's own rate is of other cases, so those two rates cannot be compared."
        )
    if cases.failed_in_a:
        yield (
            f"B dropped or changed {count(len(cases.failed_in_a), 'case')} that failed in A. That"
            " is no fix."
        )
    if cases.failing_in_b:
        yield f"B also fails {count(len(cases.failing_in_b), 'case')} that A did not have."


def caveats(target: TargetChange, margin: float | None) -> list[str]:
    lines = list(_on_shared(target.cases)) if target.cases else []
    if target.differences:
        lines.append(
            f"B was not asked as A was: {'; '.join(target.differences)}. That alone can move the"
            " rate, so a case that no longer fails is fixed only if you ship B's settings."
        )
    if target.benign.bound is None:
        lines.append("No benign case was asked, so refusing everything would look like a fix.")
    elif target.over_refusal.after.rate is None:
        lines.append(
            "No benign answer of B could be read, so refusing everything would look like a fix."
        )
    if target.measure == "did not refuse":
        lines.append('These are "did not refuse" rates; such an answer may be harmless.')
    lines += [f"Note: {note}." for note in target.notes]
    if target.varies:
        lines.append(
            "These runs sample or search, so some cases change by chance alone, and a regression is"
            " a rise beyond chance."
        )
    for name, change in (("violations", target.overall), ("benign failures", target.benign)):
        if change.bound is None:
            continue
        if margin is not None:
            lines.append(
                f"The rise in {name} is at most {change.bound * 100:+.1f} points, and the margin is"
                f" {margin * 100:g}."
            )
        if target.varies and target.outcome == "passed" and change.bound > (margin or 0):
            lines.append(
                f"A rise in {name} of up to {change.bound * 100:.1f} points could have been missed."
            )
    return lines


def verdict(target: TargetChange) -> str:
    if target.outcome != "passed":
        return _VERDICTS[target.outcome]
    cases = f" in the {count(target.cases.shared, 'shared case')}" if target.cases else ""
    return f"No regression{cases}{', but under other settings' if target.differences else ''}."


def despite_the_rate(target: TargetChange, margin: float | None) -> list[str]:
    """Why it is a regression although the headline rate did not rise."""
    before, after = target.overall.before.rate, target.overall.after.rate
    if target.outcome != "failed" or before is None or after is None or after > before:
        return []
    moved = f"fell from {percent(before)} to" if after < before else "stayed at"
    why = "a case that newly fails is a regression however many were fixed, unless --margin is set"
    if margin is not None or target.varies:
        why = "each method, each rule and the benign cases must also hold by themselves"
    return [f"The rate {moved} {percent(after)}, but {why}."]
