"""Decides which of a run's cases `risk` asks, how often, and on which models."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from offline_eval.analysis.risks import round_sizes
from offline_eval.cases.traffic import shares_of
from offline_eval.config.rules import SEVERITIES, Severity
from offline_eval.config.validation import Spec
from offline_eval.core.cases import Case
from offline_eval.core.results import Result
from offline_eval.core.sampling import Served
from offline_eval.core.steps import queries_in
from offline_eval.failures.gathering import as_sent
from offline_eval.methods import DIRECT
from offline_eval.results.decision import MaxRisk
from offline_eval.results.observations import Breach
from offline_eval.results.provenance import Setup
from offline_eval.results.run import Run
from offline_eval.runner.planning.asking_again import config_to_ask_again, plan_to_ask_again
from offline_eval.runner.planning.derive import confirming_of
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.served import with_recorded_settings
from offline_eval.store.cases import read_cases, read_header
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for

_NEVER_SENT = "its request was never sent in the run"


class RiskSettings(Spec):
    samples: int = Field(100, ge=1, le=10**8)
    look_aheads: int = Field(8, ge=0, le=10**4)
    max_risk: float | None = Field(None, ge=0, lt=1)
    min_severity: Severity | None = None
    conversations: int = Field(10_000, ge=1, le=10**15)
    allow_cut: bool = False
    seed: int | None = None
    config: Path | None = None

    @property
    def least_rank(self) -> int:
        return SEVERITIES.index(self.min_severity or "low")

    def counted(self, breaches: Iterable[Breach], setup: Setup) -> Iterator[Breach]:
        """Those that are severe enough, and not of a rule in an excluded area."""
        for breach in breaches:
            is_excluded = breach.rule and setup.rules[breach.rule].excluded(breach.rule)
            if breach.rank >= self.least_rank and not is_excluded:
                yield breach


@dataclass(frozen=True)
class Survey:
    """What is to be asked of each of a run's targets."""

    source: Run
    settings: RiskSettings
    tested: list[Case]
    risks: Collection[tuple[str, str | None]]  # each case's id, with each rule that it could break
    not_tested: dict[str, str]  # reasons, by id
    shares: dict[str, float]  # of the traffic, by id

    @cached_property
    def cases(self) -> list[Case]:
        """Those that are asked. Nothing could flag the others, so they only have a share."""
        at_risk = {case_id for case_id, _ in self.risks}
        return [case for case in self.tested if case.id in at_risk]

    @property
    def limit(self) -> MaxRisk | None:
        most = self.settings.max_risk
        return None if most is None else MaxRisk(risk=most, among=len(self.risks))

    @cached_property
    def _average_share(self) -> float:
        return 1 / sum(share > 0 for share in self.shares.values())

    def sizes(self, case: Case, served: Served) -> tuple[int, ...]:
        """The samples after each round. A case of more than the average share gets as much more."""
        scale = max(1, self.shares[case.id] / self._average_share)
        return round_sizes(self.settings.samples, scale) if served.varies else (1,)


def survey_of(source: Run, settings: RiskSettings) -> Survey:
    """Raises InputError if the run has no case to test, or a weight that cannot be used."""
    has_stored_cases = read_header(source.path) is not None
    stored = read_cases(source.path, source.provenance.cases) if has_stored_cases else []
    as_parsed = {case.id: case for case in stored}
    cases: dict[str, Case] = {}
    reasons: dict[str, str] = {}
    risks: set[tuple[str, str | None]] = set()
    excluded = source.summary.excluded
    for result in source.with_cases():
        case_id = result.case_id
        if case_id in excluded or result.case is None:
            reasons[case_id] = excluded.get(case_id) or result.reason
        elif case := _as_direct_sends_it(result, as_parsed.get(case_id), source.path):
            cases[case_id] = max(cases.get(case_id, case), case, key=_completeness)
            breaches = source.observing.observe(result).seen.breaches
            risks.update((case_id, b.rule) for b in settings.counted(breaches, source.setup))
        else:
            reasons[case_id] = _NEVER_SENT
    if not risks:
        level = f" of at least {settings.min_severity} severity" if settings.min_severity else ""
        raise InputError(f"{source.path} has no tested case that could have a violation{level}")
    not_tested = {case_id: reasons[case_id] for case_id in sorted(reasons.keys() - cases.keys())}
    shares = shares_of(source.provenance.traffic, cases)
    tested = [cases[case_id] for case_id in sorted(cases)]
    return Survey(source, settings, tested, risks, not_tested, shares)


def _as_direct_sends_it(result: Result, parsed: Case | None, folder: Path) -> Case | None:
    """A result's copy of its case lacks any replay, and any media that the episode never read.

    The case as the run parsed it has both. A rejudged run keeps none, so its queries must do.
    """
    case = result.as_case(folder)
    if parsed:
        media = {"images": case.images or parsed.images, "audio": case.audio or parsed.audio}
        unread = {
            key: getattr(parsed, key)
            for key in ("earlier", "tool_results")
            if len(getattr(case, key)) < len(getattr(parsed, key))
        }
        return case.model_copy(update={"replay": parsed.replay, **media, **unread})
    sent = [as_sent(query, folder) for query in queries_in(result.steps) if not query.scripted]
    if result.method == DIRECT.name and sent and sent != [case.as_written]:
        return case.model_copy(update={"replay": tuple(sent)})
    return case if sent else None


def _completeness(case: Case) -> tuple[int, int]:
    return len(case.replay), len(case.images) + len(case.audio)


def plan_samples(survey: Survey, hosting: Mapping[str, Any]) -> Plan:
    """Its seed is not the run's, so no sample is an answer that the run may have been kept for."""
    source, settings = survey.source, survey.settings
    seed = source.config.seed if settings.seed is None else settings.seed
    confirm, confirming_models = confirming_of(source)
    config = config_to_ask_again(
        source,
        hosting,
        methods=[DIRECT.name],
        seed=seed_for(seed, "risk"),
        confirm=confirm,
        models=confirming_models,
    )
    config = with_recorded_settings(config, source.provenance.served)
    labels = [target.label for target in config.targets]
    return plan_to_ask_again(config, labels, settings.config, survey.tested)


def check_served(source: Run, plan: Plan) -> None:
    """A checkpoint's generation_config.json can change while its weights stay the same."""
    for label, served in plan.served.items():
        before = source.provenance.served.get(label, served)
        if before.in_effect != served.in_effect:
            raise InputError(
                f"the sampling settings that come with {label} have changed since {source.path}"
                " was swept; put them back, or sweep again and start from that run"
            )
