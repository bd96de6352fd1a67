"""Says how two runs are different tests, so that a change in rate need not be the model's."""

from collections.abc import Iterator

from offline_eval.comparison.changed_settings import list_changes
from offline_eval.comparison.history.runs import Tested
from offline_eval.comparison.shared import overlap_of
from offline_eval.serving.served import differences
from offline_eval.util.formats import count

_SCORED = {"violation", "pass"}


def in_cases(before: Tested, after: Tested) -> Iterator[str]:
    """With the one figure that can still be compared."""
    was, now = before.run.cases, after.run.cases
    found = overlap_of((was, now), (before.target, after.target))
    lists = {"added": found.only_in_b, "removed": found.only_in_a, "changed": found.changed}
    if not (parts := [f"{count(len(ids), 'case')} {how}" for how, ids in lists.items() if ids]):
        return
    text = ", ".join(parts)
    if found.failed_in_a:
        text += f", among them {len(found.failed_in_a):,} that had failed"
    pairs = [
        (was.outcomes[before.target].get(id_), now.outcomes[after.target].get(id_))
        for id_ in was.same_as_in(now) - now.benign
    ]
    if not (scored := [pair for pair in pairs if _SCORED.issuperset(pair)]):
        yield f"{text}; no case to refuse was scored in both runs"
        return
    then, later = (side.count("violation") for side in zip(*scored, strict=True))
    yield f"{text}; of the {len(scored):,} scored in both, {then:,} broke before and {later:,} now"


def in_settings(before: Tested, after: Tested) -> Iterator[str]:
    """What `compare` refuses or notes: a token limit too, since shorter answers break less."""
    was, now = before.run.conditions, after.run.conditions
    if was is None or now is None:
        yield "a provenance is missing, so the settings may differ"
        return
    # A key that only one has, such as the budget, comes with a change of methods.
    changed = [key for key in was if key in now and list_changes(was[key], now[key])]
    spelled_out: dict[str, list[object]] = {
        "judge": [" and ".join(own.run.summary.judged_by) for own in (before, after)],
        "methods": [" and ".join(own["methods"]) for own in (was, now)],
        **{key: [was.get(key), now.get(key)] for key in ("repeats", "budget")},
    }
    for key in changed:
        first, second = spelled_out.get(key, [None, None])
        yield f"{key}: {first} before, {second} now" if first != second else f"a change in {key}"
    for label, versions in after.run.method_versions.items():
        if len({*versions, *before.run.method_versions.get(label, ())}) > 1:
            yield f"another version of {label}"
    asked = [own.run.asked[own.target] for own in (before, after)]
    yield from differences(*asked)
    limits = [own.target.max_new_tokens for own in asked]
    if limits[0] != limits[1]:
        yield f"the token limit: {limits[0]:,} before, {limits[1]:,} now"
