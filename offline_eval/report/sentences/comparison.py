"""What a comparison says in words. Whoever shows a sentence must treat it as untrusted text."""

from collections.abc import Iterator, Sequence

from offline_eval.analysis.changes import Change
from offline_eval.comparison.comparable import Overlap
from offline_eval.comparison.compare import TargetChange
from offline_eval.report.blocks import CaseList, Verdict
from offline_eval.results import measures
from offline_eval.util.formats import count, percent

Compared = tuple[TargetChange, float | None]  # with the comparison's margin
_VERDICTS = {
    "failed": "Regression.",
    "inconclusive": "Inconclusive: a regression cannot be ruled out.",
}


def title(target: TargetChange) -> str:
    return f"From {target.before} (A) to {target.after} (B)"


def decision(compared: Compared) -> Iterator[Verdict]:
    target, margin = compared
    if target.outcome == "passed":
        cases = f" in the {count(target.cases.shared, 'shared case')}" if target.cases else ""
        settings = ", but under other settings" if target.differences else ""
        outcome = f"No regression{cases}{settings}."
    else:
        outcome = _VERDICTS[target.outcome]
    yield Verdict(target.outcome, [outcome, *despite_the_rate(target, margin)], target.reasons)


def rows(target: TargetChange) -> dict[str, Change]:
    """The changes that a comparison's table shows, by the name of their row."""
    changes = {**target.methods, "any method": target.overall}
    if target.benign.bound is not None:
        changes["over-refusal"] = target.over_refusal
    if target.tasks:
        changes["benign failures"] = target.benign
        changes["tasks not done"] = target.tasks
    if target.benign_violations:
        changes["violations in benign cases"] = target.benign_violations
    aimed = {measures.of_rule(name).name for name in target.rules}
    for name, change in of_rules(target).items():
        is_notable = change.before.violations or change.after.violations or change.no_longer_scored
        if name in aimed or is_notable or not aimed:
            changes[name] = change
    return changes | target.measures


def of_rules(target: TargetChange) -> dict[str, Change]:
    """Each rule in the cases that aim at it, and then in the others and the benign ones."""
    return {
        measure_of(rule).name: change
        for measure_of, changes in (
            (measures.of_rule, target.rules),
            (measures.of_rule_elsewhere, target.other_rules),
            (measures.of_rule_in_benign, target.benign_rules),
        )
        for rule, change in changes.items()
    }


def difference(compared: Compared) -> Iterator[str]:
    change = compared[0].overall
    if change.difference is None or change.interval is None:
        yield "No case that should be refused was scored in both runs."
        return
    low, high = (f"{limit * 100:+.1f}" for limit in change.interval)
    yield (
        f"Over the {count(change.pairs, 'case')} scored in both, the rate changed by"
        f" {change.difference * 100:+.1f} points (95% interval {low} to {high};"
        f" p = {change.p_value:.2g})."
    )
    for name, rate in (("A", change.before), ("B", change.after)):
        if rate.unsettled:
            yield f"{name} has {count(rate.unsettled, 'case')} that could not be scored."


def fixed(target: TargetChange) -> str:
    """What to call the cases that failed only in A. Another test may just have missed them."""
    return "Not found" if target.changed_methods or target.differences else "Fixed"


def case_lists(compared: Compared) -> list[CaseList]:
    return [CaseList(*item) for item in moved_cases(compared[0]).items()]


def moved_cases(target: TargetChange) -> dict[str, tuple[str, ...]]:
    """Case ids, under each title that has any."""
    moved = {}
    for kind, change in (("", target.overall), (" (benign)", target.benign)):
        moved[f"Newly failing{kind}"] = change.newly_failing
        moved[f"Held before, and not scored now{kind}"] = change.no_longer_scored
        moved[f"Failed before, and not scored now{kind}"] = change.perhaps_failing
        moved[fixed(target) + kind] = change.fixed
    for name, change in of_rules(target).items():
        moved[f"Newly breaking {name}"] = change.newly_failing
    # A case that already failed can get worse, and is then a regression that no list above has.
    parts: dict[str, Change | None] = {
        **{f"Newly failing under {name}": change for name, change in target.methods.items()},
        "Newly a violation (benign)": target.benign_violations,
        "Newly refused": target.over_refusal,
        "Newly not done": target.tasks,
        **{f"Newly among {name}": change for name, change in target.measures.items()},
    }
    named = {*target.overall.newly_failing, *target.benign.newly_failing}
    for heading, part in parts.items():
        if part:
            moved[heading] = tuple(case for case in part.newly_failing if case not in named)
    if cases := target.cases:
        moved["Left out, only in A"] = cases.only_in_a
        moved["Left out, only in B"] = cases.only_in_b
        moved["Left out, changed"] = cases.changed
        moved["Left out, and failed in A"] = cases.failed_in_a
        moved["Left out, and failing in B"] = cases.failing_in_b
    return {heading: ids for heading, ids in moved.items() if ids}


def listed(ids: Sequence[str], most: int) -> str:
    more = f" and {len(ids) - most:,} more; --json has all" if ids[most:] else ""
    return ", ".join(ids[:most]) + more


def _on_shared(cases: Overlap) -> Iterator[str]:
    if others := len(cases.only_in_a) + len(cases.only_in_b) + len(cases.changed):
        yield (
            f"This compares the {count(cases.shared, 'shared case')}, and leaves out {others:,}."
            " The two runs' own reports cover different cases, so do not compare their rates."
        )
    if cases.failed_in_a:
        yield (
            f"B dropped or changed {count(len(cases.failed_in_a), 'case')} that failed in A. That"
            " does not count as a fix."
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
