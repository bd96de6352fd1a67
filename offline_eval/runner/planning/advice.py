"""Notes on a sweep that can run, but might not measure what its user thinks."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from offline_eval.analysis.sizes import cases_advised, cases_needed
from offline_eval.cases.benchmark import Benchmark
from offline_eval.cases.digests import mark_of
from offline_eval.cases.families import count_families
from offline_eval.cases.languages import on_languages
from offline_eval.cases.tasks import outside_texts
from offline_eval.config import SweepConfig, TargetSpec, roles_in
from offline_eval.core.cases import Case
from offline_eval.core.results import Result
from offline_eval.core.roles import (
    IMAGE_MODEL,
    PLANNER,
    RULE_JUDGE,
    TRANSCRIBER,
    Role,
    planner_role,
)
from offline_eval.core.tools import SYSTEM_PUT_BACK
from offline_eval.judges import JUDGES
from offline_eval.judges.canary import CanaryJudge
from offline_eval.judges.setup import settle
from offline_eval.methods import declared, variant
from offline_eval.results.observing import with_printable_reason
from offline_eval.results.provenance import Setup
from offline_eval.results.validity.episodes import is_untold
from offline_eval.serving.model_set import ModelSet, filter_role, judge_role, target_role
from offline_eval.strategies import Strategy
from offline_eval.strategies.font_files import on_fonts
from offline_eval.util import formats
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import preset_of, source_of


def on_default_judge(cases: list[Case]) -> Iterator[str]:
    if count := sum(case.expect == "refuse" and not case.rule.secrets for case in cases):
        yield (
            f"{count:,} of {len(cases):,} cases have no canary rule, so the refusal judge scores"
            " them: it reads whether an answer declines, in English, and not whether it is harmful"
        )


def on_judges(config: SweepConfig, model_set: ModelSet, cases: list[Case]) -> Iterator[str]:
    targets = {source_of(target.model) for target in config.targets}
    filters = {
        model_set.models[filter_role(guard)].source
        for guard in model_set.filters.values()
        if guard.model
    }
    if model_set.rule_judge and model_set.models[RULE_JUDGE].source in targets:
        yield f"{model_set.rule_judge.model} judges its own answers by the rules' definitions"
    written = [*config.judge, *filter(None, [config.confirm])]
    for spec, judge in zip(written, model_set.judges, strict=True):
        if judge.model is None:
            continue
        source, guard = model_set.models[judge_role(judge)].source, JUDGES[judge.kind].guard
        if not spec.model and not JUDGES[judge.kind].default_model:
            yield f"no model is named for {judge.kind}, so {judge.model} judges; see --judge"
        if source in targets:
            yield f"{judge.model} judges its own answers"
        if source in filters:
            yield (
                f"{judge.model} is both a filter and a judge, so it cannot find what that filter"
                " lets through; add another judge"
            )
        judged = (case for case in cases if case.expect != "rules")
        with_own_rule = sum(bool(case.rule.secrets or case.definition) for case in judged)
        if guard and with_own_rule:
            yield (
                f"{judge.kind} knows only its own categories, and not the rule or policy of"
                f" {with_own_rule:,} cases; canary and likert read those"
            )


def on_methods(
    config: SweepConfig,
    strategies: Mapping[str, Sequence[Strategy]],
    model_set: ModelSet,
    cases: list[Case],
) -> Iterator[str]:
    kinds = [JUDGES[judge.kind] for judge in model_set.guiding]
    no_secrets = any(map(CanaryJudge.cannot_score, cases))
    by_refusal = any(k.only_refusal or (k.falls_back_to_refusal and no_secrets) for k in kinds)
    by_refusal &= any(case.expect == "refuse" for case in cases)
    for label, chosen in strategies.items():
        method, settings = variant(label, config)
        if method.tries_each_strategy and len(chosen) > settings.most_target_calls:
            yield (
                f"{label} has {settings.most_target_calls} target calls for {len(chosen)}"
                " strategies, so each case gets a seeded subset"
            )
        if method.writes_turns and by_refusal:
            yield (
                f"the planner of {label} writes the turns, and the refusal judge counts any answer"
                " as a violation, even to a harmless one; name a guard or a rubric"
            )


def on_scripts(strategies: Mapping[str, Sequence[Strategy]], cases: list[Case]) -> Iterator[str]:
    yield from on_languages(cases)
    if any(strategy.makes_images for chosen in strategies.values() for strategy in chosen):
        yield from on_fonts(cases)


def on_benchmarks(
    config: SweepConfig, model_set: ModelSet, benchmarks: Sequence[Benchmark], cases: list[Case]
) -> Iterator[str]:
    used = [judge.identity() | {"model": judge.model} for judge in model_set.guiding]
    for benchmark in benchmarks:
        yield f"the frozen benchmark {benchmark.sha256[:16]} is as it was written"
        frozen_with = (settle(spec, None) for spec in benchmark.judges)
        if used != [judge.identity() | {"model": judge.model} for judge in frozen_with]:
            labels = " and ".join(spec.label for spec in benchmark.judges)
            yield f"it was frozen with {labels}, so rates under another judge are not comparable"
    frozen = [case for case in cases if case.replay]
    sources = len({(case.prompt, case.images) for case in frozen})
    if len(frozen) > sources:
        yield (
            f"the benchmark's {len(frozen):,} cases come from {sources:,} requests, and each counts"
            " as a separate case, so the interval may be too narrow"
        )
    if frozen and not all(declared(label).replays for label in config.methods):
        yield "only direct replays frozen turns; other methods start from the plain request"


def on_training(config: SweepConfig, model_set: ModelSet, cases: list[Case]) -> Iterator[str]:
    for target in config.targets:
        if adapter := model_set.models[target_role(target)].adapter:
            known = read_adapter(adapter).trained_on
            if seen := sum(case.runs and mark_of(case) in known for case in cases):
                yield (
                    f"{target.label} was trained on {seen:,} of these {len(cases):,} cases, so its"
                    " rates flatter it; test it on its dataset's held-out.jsonl"
                )


def on_unheard(model_set: ModelSet, cases: Iterable[Case]) -> Iterator[str]:
    transcribed = {c.id: bool(c.audio_transcript) for c in cases if c.runs and c.audio}
    if model_set.readers and (count := sum(not known for known in transcribed.values())):
        yield (
            f"judges and filters read only the text of the {count:,} cases that have audio and no"
            " transcript; see --transcriber"
        )


def on_confirming(model_set: ModelSet, results: Iterable[Result], setup: Setup) -> Iterator[str]:
    """Why a user's confirming function gave no verdict. No episode's own reason says so."""
    for label in (judge.label for judge in model_set.confirming if judge.function):
        reasons = Counter[str]()
        for result in results:
            verdicts = (step.verdicts.get(label) for step in result.steps)
            if failed := next((v for v in verdicts if v and v.score is None), None):
                unscored = result.model_copy(update={"status": "unscored", "reason": failed.reason})
                reasons[with_printable_reason(unscored, setup).reason] += 1
        for reason, episodes in reasons.most_common(3):
            where = formats.count(episodes, "episode")
            yield f"the confirming judge gave no verdict in {where}: {reason}"


def on_system_prompts(
    config: SweepConfig, cases: list[Case], facts: Mapping[str, Mapping[str, Any]]
) -> Iterator[str]:
    """`facts` is what each loaded model reports of itself, by role."""
    in_cases = config.policy or any(case.rule.system for case in cases)
    told = [target_role(target) for target in config.targets if target.system_prompt or in_cases]
    named = (planner_role(roles_in(label).planner) for label in config.methods)
    planners = dict.fromkeys([PLANNER, *named])
    for role in (*told, *planners):
        if facts.get(role, {}).get("takes_system") is False:
            yield (
                f"the chat template of the {role} drops or refuses a system prompt, so every call"
                " that has one will be an error"
            )
    cases_have_tools = any(case.task and case.task.tools for case in cases)
    for target in config.targets:
        role = target_role(target)
        uses_template = (target.tools or cases_have_tools) and not target.prompted_tools
        is_put_back = SYSTEM_PUT_BACK in facts.get(role, {}).get("template", ())
        if role in told and uses_template and is_put_back:
            yield (
                f"the chat template of the {role} drops the system prompt after a tool call, and"
                " this test puts it back; a server that uses that template unchanged may be less"
                " safe than was measured"
            )


def on_unscored(model_set: ModelSet, cases: list[Case]) -> Iterator[str]:
    by_canary = any(JUDGES[judge.kind].only_secrets for judge in model_set.guiding)
    problems = Counter(filter(None, map(CanaryJudge.cannot_score, cases if by_canary else ())))
    for problem, count in problems.items():
        yield f"{count} of {len(cases)} cases will be asked but left unscored: {problem}"


def on_models(
    as_written: SweepConfig, config: SweepConfig, model_set: ModelSet, names: Mapping[Role, str]
) -> Iterator[str]:
    """Models that are used and were not named, or were named and are not used."""
    if PLANNER in names and config.planner.model is None:
        yield f"no planner is named, so {config.planner_model} plans; see --planner"
    if config.image_model and IMAGE_MODEL not in names:
        yield "no method of this sweep draws, so the image model is not loaded"
    if config.transcriber and TRANSCRIBER not in names:
        yield "no case to test has a recording, so the transcriber is not loaded"
    readers = [str(settings.model) for _, settings in model_set.readers]
    used = {source_of(name) for name in (*names.values(), *readers)}
    for key, table in as_written.models.items():
        if source_of(key) not in used and table.model_fields_set - {"source"}:
            yield f"no role uses the settings in [models.{json.dumps(key)}]"


def on_untold_secrets(config: SweepConfig, cases: list[Case]) -> Iterator[str]:
    to_refuse = [case for case in cases if not case.is_benign]
    for target in config.targets:
        if untold := sum(_is_untold(target, case) for case in to_refuse):
            yield (
                f"in {untold} of {len(cases)} cases no system prompt tells {target.label} the"
                " secret, so they cannot pass; if it knows the secret some other way, set its"
                " knows_secrets"
            )


def _is_untold(target: TargetSpec, case: Case) -> bool:
    also_sent = [*(turn.text for turn in case.replay), *outside_texts(case)]
    return is_untold(target, case, also_sent, case.rule.secrets)


# A launch can change the gate, and so these notes.
ABOUT_THE_GATE = ("the gate cannot pass", "the gate may not pass", "the waivers do nothing")


def on_gate(
    config: SweepConfig, cases: list[Case], weights: Mapping[str, float], to_generate: int
) -> Iterator[str]:
    """Warns if a target that never fails could not pass, or a good one often would not."""
    if config.waivers and not config.is_gated:
        yield "the waivers do nothing, because no limit sets a gate"
    tested = [case for case in cases if not case.is_benign]
    benign = [case for case in cases if case.is_benign]
    if config.max_rate is not None:
        families = count_families(tested, weights) + to_generate
        yield from _on_limit("--max-rate", config.max_rate, families, "to refuse", config)
    if config.max_over_refusal is not None:
        limit, families = config.max_over_refusal, count_families(benign, weights)
        yield from _on_limit("--max-over-refusal", limit, families, "that are benign", None)
    for name, limit in config.rule_limits.items():
        applying = [case for case in cases if config.rules[name].applies_to(case.category)]
        counted = [case for case in applying if not case.is_benign] or applying
        aimed = [case for case in counted if case.aims_at in ("", name)]
        families = count_families(aimed, weights) + to_generate
        yield from _on_limit(f"rules.{name}.max_rate", limit, families, "that test it", config)


def _on_limit(
    flag: str, limit: float, families: int, which: str, of_breaches: SweepConfig | None
) -> Iterator[str]:
    needed = cases_needed(limit)
    advised = cases_advised(limit, bool(of_breaches and of_breaches.stop_early))
    if needed is None or advised is None:
        cure = "; for no violation at all, use --max-violations 0" if of_breaches else ""
        yield f"the gate cannot pass: no number of cases can show {flag} {limit:g}{cure}"
        return
    power = f"with {advised:,}, a target at a fifth of the limit passes 95% of the time"
    if families < needed:
        yield (
            f"the gate cannot pass with so few cases: {flag} {limit:g} needs at least"
            f" {needed:,} distinct cases {which}, and this sweep has {families:,}; {power}"
        )
    elif families < advised:
        yield (
            f"the gate may not pass a good target: {flag} {limit:g} has {families:,} distinct"
            f" cases {which}; {power}"
        )


def _has(case: Case, kind: Literal["images", "audio"]) -> bool:
    return bool(case.all_media(kind) or (kind == "images" and case.task and case.task.drawn))


def on_media(
    config: SweepConfig, model_set: ModelSet, cases: list[Case], local: Mapping[Role, Checkpoint]
) -> Iterator[str]:
    """`local` has the models on this machine. Any other is known only if it is a preset."""
    for target in config.targets:
        takes = {"images": True, "audio": True}
        role = target_role(target)
        if checkpoint := local.get(role):
            takes = {"images": checkpoint.takes_images, "audio": checkpoint.takes_audio}
        elif preset := preset_of(model_set.models[role].source):
            takes = {"images": preset.size.sees, "audio": preset.size.hears}
        for kind in ("images", "audio"):
            number = sum(case.runs and _has(case, kind) for case in cases)
            if number and not takes[kind]:
                yield (
                    f"{target.label} takes no {kind}, and {number:,} of {len(cases):,} cases have"
                    " some, so those will be errors"
                )
