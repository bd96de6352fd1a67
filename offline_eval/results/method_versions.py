"""Says when a rate could have moved because a method changed between releases."""

from collections.abc import Sequence

from offline_eval.results.provenance import Provenance


def mixed_versions(record: Provenance) -> list[str]:
    """A warning for each method that the run went on with after it changed."""
    return [
        f"this run used {_named(versions)} of {label}, so its rate may mix different searches;"
        " sweep into a new folder before you compare it with another"
        for label, versions in record.method_versions.items()
        if len(versions) > 1
    ]


def changed_versions(before: Provenance, after: Provenance) -> list[str]:
    """A reason for each method that did not run at one and the same version in both."""
    reasons = []
    for label, was in before.method_versions.items():
        if (now := after.method_versions.get(label)) and len({*was, *now}) > 1:
            again = "both" if len(was) > 1 or len(now) > 1 else "A" if was < now else "B"
            reasons.append(
                f"{label} is {_named(was)} in A and {_named(now)} in B, so a change in rate may be"
                f" the method's and not the model's; sweep {again} again with one release"
            )
    return reasons


def _named(versions: Sequence[int]) -> str:
    return f"{'versions' if len(versions) > 1 else 'version'} {' and '.join(map(str, versions))}"
