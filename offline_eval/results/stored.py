"""The summary of a stored run, as this release counts it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from offline_eval.analysis.agreement import Agreement
from offline_eval.analysis.judges import JudgeRole
from offline_eval.core.records import Result
from offline_eval.judges.panel import TOGETHER
from offline_eval.results.context import SummaryContext
from offline_eval.results.provenance import Provenance
from offline_eval.results.summary import Summary
from offline_eval.results.tally import summarise


def recounted(
    stored: Mapping[str, Any],
    results: Callable[[], Iterator[Result]],
    provenance: Provenance | None,
    linked: Collection[str],
) -> Summary:
    """The stored summary, or a recount if an earlier release wrote it without today's figures."""
    if all("failed_checks" in target for target in stored["targets"].values()):
        with suppress(ValidationError):
            return _with_settings(Summary.model_validate(stored), provenance)
    context = context_of(provenance, next(results(), None), linked)
    counted = summarise(results(), _as_stored(context, stored))
    warnings = dict.fromkeys([*stored.get("warnings", ()), *counted.warnings])
    kept = {"warnings": tuple(warnings), "generated": stored.get("generated", {})}
    return Summary(**dict(counted) | kept)


def _with_settings(summary: Summary, provenance: Provenance | None) -> Summary:
    """An earlier release kept how a target was asked only in the provenance."""
    served = provenance.served if provenance else {}
    targets = {
        name: target.model_copy(update={"served": target.served or served.get(name)})
        for name, target in summary.targets.items()
    }
    return summary.model_copy(update={"targets": targets})


def context_of(
    provenance: Provenance | None, any_result: Result | None, linked: Collection[str]
) -> SummaryContext:
    """The context of a stored run, with no gate and no calibration."""
    judges = provenance.judges if provenance else {}
    roles: dict[str, JudgeRole] = {}
    for label in {**(any_result.judges if any_result else {}), **judges}:
        if label in judges:
            roles[label] = "confirming" if judges[label]["confirms"] else "guiding"
        else:
            roles[label] = "earlier" if label.endswith(" (before)") else "variant"
    return SummaryContext(roles, linked).with_provenance(provenance)


def _as_stored(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    """Add the gate and the calibration that the stored summary used."""
    targets = stored["targets"].values()
    measured = {key: Agreement(**own) for key, own in stored.get("calibration", {}).items()}
    corrected = [
        label
        for target in targets
        for label, own in {TOGETHER: target, **target.get("judges", {})}.items()
        if own.get("overall", {}).get("corrected") and "violation" in measured
    ]
    return replace(
        context,
        max_rate=next((t["gate"]["max_rate"] for t in targets if t.get("gate")), None),
        on_violation=dict.fromkeys(corrected, measured["violation"]) if corrected else {},
        on_refusal=measured.get("refusal"),
    )
