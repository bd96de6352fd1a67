"""The summary of a stored run, as this release counts it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.analysis.agreement import Agreement
from offline_eval.analysis.judges import JudgeRole
from offline_eval.cases.waivers import Waiver
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.judges.panel import TOGETHER
from offline_eval.results.context import SummaryContext
from offline_eval.results.decision import Stopping
from offline_eval.results.gate import Gate
from offline_eval.results.provenance import Provenance
from offline_eval.results.summary import COUNTING, Summary
from offline_eval.results.tally import summarise
from offline_eval.results.validity import checks
from offline_eval.results.waiving import WaiverUse

Results = Callable[[], Iterator[Result]]


def recounted(
    stored: Mapping[str, Any],
    results: Results,
    provenance: Provenance | None,
    linked: Collection[str],
    folder: Path,
) -> Summary:
    """The stored one, unless an earlier release counted it, or people have labelled it since."""
    context = context_of(provenance, next(results(), None), linked).with_labels(folder)
    if stored.get("counting") == COUNTING and stored.get("labels", "") == context.labels_mark:
        with suppress(ValidationError):
            return Summary.model_validate(stored)
    context = _with_calibration(_with_gate(context, stored), stored)
    counted = summarise(_without_cases_left_out(results, context.stopping), context)
    warnings = dict.fromkeys([*stored.get("warnings", ()), *counted.warnings])
    kept = {"warnings": tuple(warnings), "generated": stored.get("generated", {})}
    return Summary(**dict(counted) | kept | {"episodes": stored["episodes"]})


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


def _with_gate(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    """As it was decided then: a waiver that had not expired still holds."""
    targets = stored["targets"]
    gates = {name: Gate(**own["gate"]) for name, own in targets.items() if own.get("gate")}
    context = replace(context, allow_cut=stored.get("allow_cut", False))
    if (gate := next(iter(gates.values()), None)) is None:
        return context
    uses = [WaiverUse(**use) for own in targets.values() for use in own.get("waivers", ())]
    expired = [use.expires + timedelta(days=1) for use in uses if use.state == "expired"]
    not_run = {name: own.get("not_run", 0) for name, own in targets.items()}
    return replace(
        context,
        **gate.limits,
        rule_limits={name: rule.max_rate for name, rule in gate.rules.items()},
        min_severity=gate.min_severity,
        waivers=list(dict.fromkeys(Waiver(**use.model_dump(exclude={"state"})) for use in uses)),
        today=max(expired, default=date.min),
        stopping={
            name: Stopping(may_pass=own.passed or not not_run[name], not_run=not_run[name])
            for name, own in gates.items()
            if own.sequential
        },
    )


def _with_calibration(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    measured = {key: Agreement(**own) for key, own in stored.get("calibration", {}).items()}
    if "violation" not in measured:
        return replace(context, on_refusal=measured.get("refusal"))
    targets = stored["targets"].values()
    corrected = [
        label
        for target in targets
        for label, own in {TOGETHER: target, **target.get("judges", {})}.items()
        if own.get("overall", {}).get("corrected")
    ]
    guiding = [label for label, role in context.roles.items() if role == "guiding"]
    if not corrected or (context.setup.rules and set(guiding) <= set(corrected)):
        corrected.append(TOGETHER)  # under rules it corrected no rate, but could raise a bound
    if TOGETHER in corrected and len(guiding) == 1:
        corrected += guiding
    # Which answers it was made from is not stored, but whether it vouched for a judge shows.
    doubts = {check.__name__ for check in checks.CLEARED_BY_A_CALIBRATION}
    vouched = all(
        "failed_checks" in target
        and doubts.isdisjoint(target["failed_checks"])
        and not target.get("unproven_judges")
        for target in targets
    )
    return replace(
        context,
        on_violation=dict.fromkeys(corrected, measured["violation"]),
        on_refusal=measured.get("refusal"),
        is_of_own_answers=vouched,
    )


def _without_cases_left_out(results: Results, stopping: Mapping[str, Stopping]) -> Iterator[Result]:
    """A case that an early stop never began is in no rate."""
    stopped = {name for name, own in stopping.items() if own.not_run}
    begun = defaultdict[str, set[str]](set)
    for result in results() if stopped else ():
        if result.code is not Reason.STOPPED_EARLY:
            begun[result.target].add(result.case_id)
    return (r for r in results() if r.target not in stopped or r.case_id in begun[r.target])
