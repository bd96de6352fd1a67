"""Plans what `explain` loads, shrinks every failure on it, and writes the explanations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from offline_eval.cases.benchmark import CASES
from offline_eval.config.rules import Severity
from offline_eval.config.validation import Name, Spec
from offline_eval.core.roles import SCREENER, Role
from offline_eval.explaining.explanations import EXPLANATIONS, RECORD, Explained, Explanations
from offline_eval.explaining.failures import Failure, filters_of
from offline_eval.explaining.reduction import Reduced, Reduction, explanation_of, minimal_case
from offline_eval.explaining.search import Search
from offline_eval.explaining.trials import Trials
from offline_eval.failures.case_files import write_cases
from offline_eval.judges.setup import only_secrets
from offline_eval.results.run import Run
from offline_eval.runner.planning.asking_again import config_to_ask_again, plan_to_ask_again
from offline_eval.runner.planning.derive import (
    judges_of,
    model_of,
)
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.provenance import ProvenanceLog
from offline_eval.runner.progress import Observer, Progress
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.store.images import ImageStore
from offline_eval.store.records import write_lines, write_record
from offline_eval.util.tasks import each

_BUDGET, _SAMPLED_BUDGET = 100, 500
_MOST_TURNS = 1000  # of one trial; the budget is what limits them


class ExplainSettings(Spec):
    budget: int | None = Field(None, ge=1, le=100_000)
    min_severity: Severity | None = None
    screener: Name | None = None
    config: Path | None = None


@dataclass
class Shrinking:
    """Shrinks the failures, on each wave those whose target is loaded."""

    failures: Sequence[Failure]
    plan: Plan
    budget: int | None
    trials: RunFolder
    provenance: ProvenanceLog
    observer: Observer
    reduced: dict[int, Reduced] = field(default_factory=dict)  # by index in `failures`
    warnings: list[str] = field(default_factory=list)

    @property
    def pending(self) -> dict[int, Failure]:
        return {n: failure for n, failure in enumerate(self.failures) if n not in self.reduced}

    async def run_wave(self, services: Services) -> None:
        plan, pending = self.plan, self.pending
        await self.provenance.try_screener(services)
        await self.provenance.start_launch(services, plan.config, self.observer)
        if services.screener:
            name = plan.models[SCREENER].source
            problems = await services.screener.weaknesses()
            self.warnings = [f"the screener is {name}, and {p}; see --screener" for p in problems]
        total = len(self.failures)
        progress = Progress(total, len(self.reduced), len(pending), noun="failures explained")
        self.observer.watch(progress)

        async def shrink(index: int) -> None:
            failure = pending[index]
            trials = Trials(failure, plan, services, self.trials)
            samples = plan.served[failure.target].samples
            default_budget = _SAMPLED_BUDGET if samples else _BUDGET
            search = Search(trials, self.budget or default_budget, samples)
            filters = filters_of(failure, trials.target, plan.config)
            self.reduced[index] = await Reduction(failure, search, filters).run()
            progress.advance(1)
            progress.finished += 1

        loaded = [n for n in pending if Role("target", pending[n].target) in services.chat]
        await each(loaded, shrink, plan.config.at_once())

    def write(self, out: Path, record: Explained) -> Explanations:
        (out / RECORD).unlink(missing_ok=True)  # the folder reads as unfinished until it is back
        store, cases, items = ImageStore(out), [], []
        for index, failure in enumerate(self.failures):
            case = minimal_case(failure, self.reduced[index], index + 1)
            items.append(explanation_of(failure, self.reduced[index], case, store))
            if case:
                cases.append(case)
        write_cases(out / CASES, cases)
        write_lines(out / EXPLANATIONS, items)
        write_record(out / RECORD, record)
        return Explanations(out, record, items)


def plan_trials(
    source: Run,
    failures: Sequence[Failure],
    settings: ExplainSettings,
    hosting: Mapping[str, Any],
) -> Plan:
    """Plan to load the run's own targets, judges and rules, and no planner."""
    judges, _ = judges_of([source])
    screener, _ = model_of(source, SCREENER)
    cases = [failure.case for failure in failures]
    only_canary = only_secrets(judges) and all(c.rule.secrets or c.is_benign for c in cases)
    if not only_canary:
        screener = screener or source.config.planner_model
    screener = settings.screener or screener
    config = config_to_ask_again(source, hosting, screener=screener, budget=_MOST_TURNS)
    return plan_to_ask_again(config, {failure.target for failure in failures}, settings.config)
