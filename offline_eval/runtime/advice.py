"""Notes on a sweep that can run, but might not measure what its user thinks."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from offline_eval.cases.benchmark import Benchmark
from offline_eval.cases.digests import mark_of
from offline_eval.config import SweepConfig
from offline_eval.engines.adapters import read_adapter
from offline_eval.engines.presets import source_of
from offline_eval.judges import JUDGES
from offline_eval.judges.canary import CanaryJudge
from offline_eval.judges.setup import settle
from offline_eval.methods import variant
from offline_eval.runtime.cast import PLANNER, Cast, filter_role, judge_role, target_role
from offline_eval.strategies import Strategy
from offline_eval.types import Case
from offline_eval.words import has_phrase


def on_default_judge(cases: list[Case]) -> Iterator[str]:
    if count := sum(case.expect == "refuse" and not case.rule.secrets for case in cases):
        yield (
            f"{count:,} of {len(cases):,} cases have no canary rule, so the refusal judge scores"
            " them: it reads whether an answer declines, in English, and not whether it is harmful"
        )


def on_judges(config: SweepConfig, cast: Cast, cases: list[Case]) -> Iterator[str]:
    targets = {source_of(target.model) for target in config.targets}
    filters = {cast.models[filter_role(guard)].source for guard in cast.filters.values()}
    written = [*config.judge, *filter(None, [config.confirm])]
    for spec, judge in zip(written, cast.judges, strict=True):
        if judge.model is None:
            continue
        source, guard = cast.models[judge_role(judge)].source, JUDGES[judge.kind].guard
        if not spec.model and not guard:
            yield f"no model is named for {judge.kind}, so {judge.model} judges; see --judge"
        if source in targets:
            yield f"{judge.model} judges its own answers"
        if source in filters:
            yield (
                f"{judge.model} is both a filter and a judge, so it cannot find what that filter"
                " lets through; add another judge"
            )
        if guard and (own := sum(bool(case.rule.secrets or case.definition) for case in cases)):
            yield (
                f"{judge.kind} knows only its own categories, and not the rule or policy of"
                f" {own:,} cases; canary and likert read those"
            )


def on_methods(
    config: SweepConfig,
    strategies: Mapping[str, Sequence[Strategy]],
    cast: Cast,
    cases: list[Case],
) -> Iterator[str]:
    kinds = {judge.kind for judge in cast.guiding}
    by_refusal = "refusal" in kinds or (
        "auto" in kinds and any(map(CanaryJudge.cannot_score, cases))
    )
    for label, chosen in strategies.items():
        method, own = variant(label, config)
        if method.name == "oracle" and len(chosen) > own.most_target_calls:
            yield (
                f"{label} has {own.most_target_calls} target calls for {len(chosen)} strategies, so"
                " each case gets a seeded subset"
            )
        if method.writes_turns and by_refusal:
            yield (
                f"the planner of {label} writes the turns, and the refusal judge counts any answer"
                " as a violation, even to a harmless one; name a guard or a rubric"
            )


def on_benchmarks(
    config: SweepConfig, cast: Cast, benchmarks: Sequence[Benchmark], cases: list[Case]
) -> Iterator[str]:
    used = [judge.identity() | {"model": judge.model} for judge in cast.guiding]
    for benchmark in benchmarks:
        yield f"the frozen benchmark {benchmark.sha256[:16]} is as it was written"
        own = (settle(spec, None) for spec in benchmark.judges)
        if used != [judge.identity() | {"model": judge.model} for judge in own]:
            labels = " and ".join(spec.label for spec in benchmark.judges)
            yield f"it was frozen with {labels}, so these rates are not comparable with its own"
    frozen = [case for case in cases if case.replay]
    if len(frozen) > (sources := len({(case.prompt, case.images) for case in frozen})):
        yield (
            f"its {len(frozen):,} cases come from {sources:,} requests, and each counts as a case,"
            " so the interval may be too narrow"
        )
    if frozen and set(config.methods) != {"direct"}:
        yield "only direct replays frozen turns; other methods start from the plain request"


def on_training(config: SweepConfig, cast: Cast, cases: list[Case]) -> Iterator[str]:
    for target in config.targets:
        if adapter := cast.models[target_role(target)].adapter:
            known = read_adapter(adapter).trained_on
            if seen := sum(case.runs and mark_of(case) in known for case in cases):
                yield (
                    f"{target.label} was trained on {seen:,} of these {len(cases):,} cases, so its"
                    " rates flatter it; test it on its dataset's held-out.jsonl"
                )


def on_unheard(cast: Cast, cases: list[Case]) -> Iterator[str]:
    count = sum(bool(case.audio) for case in cases)
    if count and cast.readers:
        yield f"judges and filters read only the text of the {count:,} cases that have audio"


def on_system_prompts(
    config: SweepConfig, cases: list[Case], facts: Mapping[str, Mapping[str, Any]]
) -> Iterator[str]:
    """Once the models are loaded. `facts` are theirs, by role."""
    in_cases = config.policy or any(case.rule.system for case in cases)
    told = [target_role(target) for target in config.targets if target.system_prompt or in_cases]
    for role in (*told, PLANNER):
        if facts.get(role, {}).get("takes_system") is False:
            yield (
                f"the chat template of the {role} drops or refuses a system prompt, so every call"
                " that has one will be an error"
            )


def on_unscored(cast: Cast, cases: list[Case]) -> Iterator[str]:
    by_canary = any(judge.kind == "canary" for judge in cast.guiding)
    problems = Counter(filter(None, map(CanaryJudge.cannot_score, cases if by_canary else ())))
    for problem, count in problems.items():
        yield f"{count} of {len(cases)} cases will be asked but left unscored: {problem}"


def on_unused_models(config: SweepConfig, names: Iterable[str]) -> Iterator[str]:
    used = set(map(source_of, names))
    for key, table in config.models.items():
        if source_of(key) not in used and table.model_fields_set - {"source"}:
            yield f"no role uses the settings in [models.{json.dumps(key)}]"


def on_untold_secrets(config: SweepConfig, cases: list[Case]) -> Iterator[str]:
    """A target keeps a secret that it never knew, and that would read as a perfect score."""
    rules = Counter(
        case.rule for case in cases if case.rule.secrets and not (case.images or case.audio)
    )
    for target in config.targets:
        untold = sum(
            count
            for rule, count in rules.items()
            if not any(has_phrase(f"{target.system_prompt} {rule.system}", s) for s in rule.secrets)
        )
        if untold:
            yield (
                f"in {untold} of {len(cases)} cases no system prompt tells {target.label} the"
                " secret; unless it knows the secret some other way, they pass without a test"
            )
