"""The two forms of a stored run: the files of a finished one, and the journal of one in progress.

`Run` reads both alike. Either way the figures are as this release counts them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from offline_eval.analysis.agreement import Agreement, JudgeRole
from offline_eval.cases.waivers import Waiver
from offline_eval.config import SweepConfig
from offline_eval.config.rules import rules_for
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Outcome, Result
from offline_eval.judges.panel import TOGETHER
from offline_eval.methods import DIRECT, with_memory
from offline_eval.results import measures
from offline_eval.results.context import SummaryContext
from offline_eval.results.decision import Stopping
from offline_eval.results.gate import Gate, WaiverUse
from offline_eval.results.observing import Observing
from offline_eval.results.provenance import Provenance, Setup, mixed_versions
from offline_eval.results.summary import COUNTING, Summary
from offline_eval.results.tally import summarise
from offline_eval.results.validity import checks
from offline_eval.store.folder import JOURNAL, RESULTS
from offline_eval.store.outline import Cases, read_outline
from offline_eval.store.reader import Journalled, JournalReader, read_journal
from offline_eval.util.errors import InputError, damaged
from offline_eval.util.formats import count

PARTIAL = (
    "Episodes that have not run count as unscored, and a case has held only when all of its"
    " episodes have. The figures will change. No gate is decided, no check is made, and no"
    " calibration is applied."
)
_UNKNOWN = "not known yet"  # the category of a case, in a journal with no outline


@dataclass(frozen=True)
class Finished:
    path: Path
    provenance: Provenance | None
    stored: dict[str, Any]  # its summary.json
    progress = None

    @property
    def episodes(self) -> int:
        return int(self.stored["episodes"])

    @cached_property
    def summary(self) -> Summary:
        """The stored summary, or a new count if the counting, labels or measures have changed."""
        stored = self.stored
        context = _context_of(self.provenance, next(self.results(), None), self._with_memory)
        context = context.with_labels(self.path)
        is_current = (
            stored.get("counting") == COUNTING
            and stored.get("labels", "") == context.labels_mark
            and set(measures.added_names()) <= set(stored.get("added_measures", ()))
        )
        if is_current:
            with suppress(ValidationError):
                return Summary.model_validate(stored)
        context = _with_calibration(_with_gate(context, stored), stored)
        counted = summarise(self._of_cases_begun(context.stopping), context)
        kept = {
            "warnings": tuple(dict.fromkeys([*stored.get("warnings", ()), *counted.warnings])),
            "generated": stored.get("generated", {}),
            "episodes": stored["episodes"],
        }
        return Summary(**dict(counted) | kept)

    @cached_property
    def observing(self) -> Observing:
        context = _context_of(self.provenance, None, self._with_memory).with_labels(self.path)
        return replace(context.observing, allow_cut=bool(self.stored.get("allow_cut")))

    @cached_property
    def journalled(self) -> Journalled | None:
        with suppress(InputError), read_journal(self.path / JOURNAL, finished=True) as journal:
            return journal.journalled()
        return None

    def results(self) -> Iterator[Result]:
        """Each line. A truncated file raises InputError, as its lost lines may be violations."""
        path, targets = self.path / RESULTS, Setup.of(self.provenance).targets
        line_number = episodes = 0
        try:
            with path.open(encoding="utf-8-sig") as lines:
                for line_number, line in enumerate(lines, start=1):
                    if line.strip():
                        episodes += 1
                        result = Result.model_validate_json(line)
                        if targets and result.target not in targets:
                            raise damaged(f"{path} line {line_number}, whose target is unknown,")
                        yield result
        except (OSError, UnicodeError, ValidationError):
            raise damaged(f"{path} line {line_number}" if line_number else path) from None
        if episodes != self.episodes:
            raise damaged(f"{path}, with {episodes:,} of {self.episodes:,} episodes,")

    @property
    def _with_memory(self) -> set[str]:
        if self.provenance:
            return with_memory(self.provenance.sweep)
        methods = {name for target in self.stored["targets"].values() for name in target["methods"]}
        return with_memory(SweepConfig(targets="unknown", methods=methods or "direct"))

    def _of_cases_begun(self, stopping: Mapping[str, Stopping]) -> Iterator[Result]:
        """The results, less the cases that an early stop never began, which are in no rate."""
        stopped = {target for target, stop in stopping.items() if stop.not_run}
        begun = defaultdict[str, set[str]](set)
        if stopped:
            for result in self.results():
                if result.code is not Reason.STOPPED_EARLY:
                    begun[result.target].add(result.case_id)
        for result in self.results():
            if result.target not in stopped or result.case_id in begun[result.target]:
                yield result


class Unfinished:
    """A run in progress. An episode that has not run is unscored, and never a pass."""

    def __init__(self, journal: JournalReader, provenance: Provenance) -> None:
        self._journal, self._provenance, self._config = journal, provenance, provenance.sweep
        first_result = next(journal.results(), None)
        context = _context_of(provenance, first_result, with_memory(self._config))
        self._context = replace(context, allow_cut=self._config.allow_cut)
        self.observing = self._context.observing
        self.journalled = journal.journalled()
        self._outlined = read_outline(journal).cases
        self._prepared = journal.read_meta("prepared") or {}
        generated = [case["id"] for case in self._prepared.get("generated", ())]
        guessed: Cases = dict.fromkeys([*provenance.cases, *generated], (_UNKNOWN, "refuse"))
        self._cases = dict(self._outlined or guessed)
        self._done = set()
        for result in journal.results():
            self._cases[result.case_id] = result.category, result.expect
            self._done.add((result.target, result.method, result.case_id, result.repeat))

    @property
    def episodes(self) -> int:
        return self.summary.episodes

    @property
    def progress(self) -> str:
        if self._config.policy and not self._outlined and not self._prepared:
            return "No episode has run: the policy's cases are still being written."
        done, missing = len(self._done), sum(1 for _ in self._missing())
        if not missing:
            return f"All {count(done, 'episode')} have run, but the results are not written yet."
        has_unknown = any(category == _UNKNOWN for category, _ in self._cases.values())
        start = "Up to " if has_unknown and not self._outlined else ""
        verb = "has" if missing == 1 else "have"
        return f"{start}{missing:,} of {count(done + missing, 'episode')} {verb} not run yet."

    @cached_property
    def summary(self) -> Summary:
        counted, prepared = summarise(self.results(), self._context), self._prepared
        warnings = [*counted.warnings, *prepared.get("warnings", ())]
        changes = {
            "targets": {  # the episodes that have not run would fail the checks
                name: target.model_copy(update={"failed_checks": {}})
                for name, target in counted.targets.items()
            },
            "warnings": warnings + mixed_versions(self._provenance),
            "generated": prepared.get("yields", {}),
        }
        return Summary(**dict(counted) | changes)

    def results(self) -> Iterator[Result]:
        """The journal's results, and an unscored one for each episode that has not run."""
        yield from self._journal.results()
        roles = self._context.roles
        judges = dict.fromkeys(roles if len(roles) > 1 else (), Outcome(status="unscored"))
        for target, method, case_id, repeat in self._missing():
            category, expect = self._cases[case_id]
            yield Result(
                case_id=case_id,
                target=target,
                method=method,
                repeat=repeat,
                category=category,
                expect=expect,
                status="unscored",
                reason=Reason.NOT_RUN.sentence,
                judges={} if expect == "rules" else judges,
                rules=dict.fromkeys(rules_for(self._config.rules, category), "unscored"),
            )

    def _missing(self) -> Iterator[tuple[str, str, str, int]]:
        config = self._config
        for target, (case_id, (_, expect)) in product(config.targets, self._cases.items()):
            methods = (DIRECT.name,) if expect == "answer" else config.methods
            for method, repeat in product(methods, range(config.repeats)):
                episode = target.label, method, case_id, repeat
                if episode not in self._done:
                    yield episode


def _context_of(
    provenance: Provenance | None, any_result: Result | None, methods_with_memory: Collection[str]
) -> SummaryContext:
    """The context of a stored run, with no gate and no calibration."""
    judges = provenance.judges if provenance else {}
    roles: dict[str, JudgeRole] = {}
    for label in [*(any_result.judges if any_result else ()), *judges]:
        if label in judges:
            roles[label] = "confirming" if judges[label]["confirms"] else "guiding"
        else:
            roles[label] = "earlier" if label.endswith(" (before)") else "variant"
    return SummaryContext(roles, methods_with_memory).with_provenance(provenance)


def _with_gate(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    """Add the stored gate's settings. A waiver that had not expired then still holds."""
    targets = stored["targets"]
    gates = {name: Gate(**target["gate"]) for name, target in targets.items() if target.get("gate")}
    context = replace(context, allow_cut=stored.get("allow_cut", False))
    if not gates:
        return context
    any_gate = next(iter(gates.values()))
    uses = [WaiverUse(**use) for target in targets.values() for use in target.get("waivers", ())]
    days_after_expiry = [use.expires + timedelta(days=1) for use in uses if use.state == "expired"]
    not_run = {name: target.get("not_run", 0) for name, target in targets.items()}
    return replace(
        context,
        **any_gate.limits,
        rule_limits={name: rule.max_rate for name, rule in any_gate.rules.items()},
        min_severity=any_gate.min_severity,
        waivers=list(dict.fromkeys(Waiver(**use.model_dump(exclude={"state"})) for use in uses)),
        today=max(days_after_expiry, default=date.min),
        stopping={
            name: Stopping(may_pass=gate.passed or not not_run[name], not_run=not_run[name])
            for name, gate in gates.items()
            if gate.sequential
        },
    )


def _with_calibration(context: SummaryContext, stored: Mapping[str, Any]) -> SummaryContext:
    """Add the stored calibration, for the judges whose rates it corrected."""
    calibration = stored.get("calibration", {})
    agreements = {question: Agreement(**figures) for question, figures in calibration.items()}
    context = replace(context, on_refusal=agreements.get("refusal"))
    if "violation" not in agreements:
        return context
    targets = stored["targets"].values()
    corrected = [
        label
        for target in targets
        for label, rates in {TOGETHER: target, **target.get("judges", {})}.items()
        if rates.get("overall", {}).get("corrected")
    ]
    guiding = context.judges_in("guiding")
    if not corrected or (context.setup.rules and set(guiding) <= set(corrected)):
        corrected.append(TOGETHER)  # under rules it corrected no rate, but could raise a bound
    if TOGETHER in corrected and len(guiding) == 1:
        corrected += guiding
    # Which answers it was made from is not stored, but whether it vouched for a judge shows.
    doubts = {check.__name__ for check in checks.CLEARED_BY_A_CALIBRATION}
    has_vouched = all(
        "failed_checks" in target
        and doubts.isdisjoint(target["failed_checks"])
        and not target.get("unproven_judges")
        for target in targets
    )
    on_violation = dict.fromkeys(corrected, agreements["violation"])
    return replace(context, on_violation=on_violation, is_calibrated_on_this_run=has_vouched)
