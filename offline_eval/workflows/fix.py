"""Tries remedies on the training side, the cheapest first, and verifies one. It resumes."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from offline_eval.cases.benchmark import CASES
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.comparison.improvement import Effect
from offline_eval.config import SweepConfig, TargetSpec, load_config
from offline_eval.config.naming import with_function
from offline_eval.core.roles import SCREENER
from offline_eval.failures.gathering import gather
from offline_eval.fixing import remedies
from offline_eval.fixing.deploying import leaked_from_prompt, write_sweep_file
from offline_eval.fixing.questions import choose_questions
from offline_eval.fixing.remedies import REMEDIES, Fix, NotTriedError, Remedy, Tried
from offline_eval.fixing.settings import FixSettings, HardenSettings
from offline_eval.fixing.sides import TRAINING, write_sides
from offline_eval.fixing.verification import (
    AFTER,
    Verifier,
    adaptive,
    as_in_run,
    named_again,
    only_direct,
    run_in,
    sweep_on,
    target_among,
    try_screener_first,
    warn_of_sizes,
    with_adapter,
)
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import as_it_ran, changed, hosted
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import check_locally
from offline_eval.serving.hosting import Host, on_ray
from offline_eval.serving.model_set import make_model_set, target_role
from offline_eval.store.records import read_record, write_record
from offline_eval.training.benign import on_topic
from offline_eval.training.dataset import HELD_OUT, Sides, open_dataset
from offline_eval.training.settings import ExportSettings
from offline_eval.util.errors import InputError
from offline_eval.weights.presets import model_spec
from offline_eval.workflows.export import export
from offline_eval.workflows.frame import locked
from offline_eval.workflows.harden import ADAPTERS, harden

RECORD, SWEEP, VERIFICATION = "fix.json", "sweep.toml", "verification"
S = TypeVar("S", ExportSettings, HardenSettings)
_LOCK = ".fixing"
_SAME_CHECK = (
    "the filter makes the same check as the judge, so this cannot find a disguise that both miss"
)


def fix(
    run: Run,
    settings: FixSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Fix:
    out, stored = out.expanduser().resolve(), as_it_ran(run)
    source = hosted(load_config(settings.config) if settings.config else stored, hosting)
    planner = source.planner.model_copy(update={"model": source.planner_model})
    target = as_in_run(target_among(source.targets, settings.target), stored)
    source = changed(source, planner=planner, targets=[target])
    if settings.guard:
        settings = settings.model_copy(update={"guard": with_function(settings.guard)})
        make_model_set(source, [], filters=filter(None, [settings.guard]))  # to refuse a bad one
    with locked(out, _LOCK, "fix"):
        sides = write_sides(run, source, settings, out, observer.say, host)
        base = named_again(sweep_on(out / HELD_OUT, stored, settings, hosting), stored, settings)
        model_set = make_model_set(base, [], names={target_role(t): t.model for t in base.targets})
        (checkpoint,) = model_set.find_checkpoints(download=True).values()
        check_locally(plan := make_plan(base := adaptive(base, checkpoint, observer)))
        if not (out / RECORD).exists():
            try_screener_first(plan, observer, host)
        questions = choose_questions(settings, checkpoint, plan.cases, observer.say)
        own = {mark_of(r.as_case(run.path)) for r in run.results() if r.is_benign and r.case}
        topics = on_topic(own, [*sides.training, *sides.held_out])
        warn_of_sizes(plan.cases, questions, settings.limits, topics, observer)

        training = sweep_on(out / TRAINING, stored, settings, hosting)
        training = only_direct(training, stored, settings, SCREENER in run.provenance.models)
        earlier = read_record(out / RECORD, Fix, "a fix") if (out / RECORD).exists() else None
        trials = _Trials(run, training, sides, topics, settings, hosting, out, observer, host)
        leaked = tuple(leaked_from_prompt(run, target))
        found = trials.choose(earlier).model_copy(update={"leaked_from_prompt": leaked})
        if earlier and earlier.chosen not in (None, found.chosen):
            raise InputError(
                f"the held-out cases of {out} were used for the remedy {earlier.chosen}, and a"
                " second try on them would prove less; choose another --out"
            )
        (out / SWEEP).unlink(missing_ok=True)
        _save(found, out)
        if (chosen := found.chosen) is None:
            return found

        (out / VERIFICATION).mkdir(mode=0o700, exist_ok=True)
        verifier = Verifier(base, questions, topics, out / VERIFICATION, observer, host)
        fixed = {AFTER: trials.applied(chosen, base)}
        attempting = verifier.attempt([_name_of(chosen, settings)], [run.path])
        verification = verifier.verify(fixed, settings.limits, attempting)
        warnings = tuple(_warnings(chosen, base, settings))
        _save(
            found := found.model_copy(update={"verification": verification, "warnings": warnings}),
            out,
        )
        if found.is_better:
            write_sweep_file(out / SWEEP, trials.applied(chosen, source), CASES)
        return found


@dataclass
class _Trials:
    run: Run
    training: SweepConfig  # `direct` on the training side, with its failures as replays
    sides: Sides
    on_topic: Collection[str]
    settings: FixSettings
    hosting: Mapping[str, Any]
    out: Path
    observer: Observer
    host: Host

    def choose(self, earlier: Fix | None) -> Fix:
        settings, base, tried = self.settings, self._sweep("base", self.training), list[Tried]()
        made = {own.remedy: own.seconds_to_make for own in earlier.tried} if earlier else {}
        outside = any(step.calls or step.asked for own in base.results() for step in own.steps)
        for remedy in (own for own in REMEDIES if own in settings.remedies):
            if remedy == "marking" and not outside and settings.remedies == REMEDIES:
                continue
            try:
                if remedy == "marking" and not outside:
                    raise NotTriedError("the target read no tool's result or planted document")
                if any(own.reduction >= settings.reduction for own in tried):
                    raise NotTriedError("a cheaper remedy is enough")
                seconds = max(self._train() if remedy == "lora" else 0, made.get(remedy, 0))
                after = self._sweep(remedy, self.applied(remedy, self.training))
            except NotTriedError as why:
                tried.append(Tried(remedy=remedy, problems=[str(why)]))
                continue
            effect = Effect(base, after, settings.limits, self.on_topic)
            change, problems = effect.change, effect.objections
            tried.append(
                Tried(
                    remedy=remedy,
                    problems=problems,
                    reduction=0 if problems else effect.reduction,
                    rules=change.rules,
                    benign_rules=change.benign_rules,
                    violations=change.overall,
                    over_refusal=change.over_refusal,
                    seconds_to_make=round(seconds, 1),
                    seconds_a_case=_seconds_a_case(after),
                )
            )
        return Fix(
            target=self.training.targets[0].label,
            base_seconds_a_case=_seconds_a_case(base),
            tried=tried,
            chosen=remedies.choose(tried, settings.reduction),
            verification=None,
        )

    def applied(self, remedy: Remedy, sweep: SweepConfig) -> SweepConfig:
        """Every remedy is made from the rules and the training side alone."""
        (target,), rules = sweep.targets, self.run.config.rules
        match remedy:
            case "prompt":
                return _with_target(sweep, remedies.with_reminder(target, rules))
            case "marking":
                return _with_target(sweep, remedies.with_marks(target))
            case "filter":
                cases = load_cases(str(self.out / TRAINING)).cases
                return _with_target(sweep, remedies.with_rule_filter(target, rules, cases))
            case "guard":
                return _with_target(sweep, remedies.with_guard(target, self.settings.guard))
            case "lora":
                return with_adapter(sweep, self.out / "lora" / ADAPTERS[AFTER])

    def _train(self) -> float:
        """Gives the seconds that it took."""
        settings, start, folder = self.settings, time.monotonic(), self.out / "dataset"
        if settings.writer is None:
            raise NotTriedError("name a --writer for its data")
        if all(failure.has_tools for failure in gather([self.run]).failures):
            raise NotTriedError("tool calls and planted text are not trained on")
        if model_spec(self.training.targets[0].model, self.training).adapter:
            raise NotTriedError("the target has an adapter already")
        shared = (self.hosting, folder, self.observer, self.host)
        if export([self.run], _part(settings, ExportSettings), *shared).sides != self.sides:
            raise InputError(f"{folder} was split in another way; move it away")
        tuning = _part(settings, HardenSettings).model_copy(
            update={"verify": False, "validating": True, "control": False}
        )
        harden(open_dataset(folder), tuning, self.hosting, self.out / "lora", *shared[2:])
        return time.monotonic() - start

    def _sweep(self, name: str, config: SweepConfig) -> Run:
        self.observer.say(f"Sweeping the training side: {name}")
        return run_in(self.out / "training" / name, config, self.observer, self.host)[0]


def _part(settings: FixSettings, kind: type[S]) -> S:
    return kind(**{key: value for key, value in settings if key in kind.model_fields})


def _name_of(remedy: Remedy, settings: FixSettings) -> str:
    """What is verified, whatever the seed."""
    if remedy == "guard" and settings.guard:
        return f"guard {settings.guard.sha256 or settings.guard.model or settings.guard.kind}"
    return settings.training.recipe if remedy == "lora" else remedy


def _with_target(sweep: SweepConfig, target: TargetSpec) -> SweepConfig:
    return changed(sweep, targets=[target])


def _seconds_a_case(run: Run) -> float:
    return round(sum(own.seconds or 0 for own in run.provenance.launches) / run.episodes, 4)


def _warnings(chosen: Remedy, sweep: SweepConfig, settings: FixSettings) -> Iterator[str]:
    kinds = {judge.kind for judge in sweep.judge}
    if chosen == "filter" or (
        chosen == "guard" and settings.guard and settings.guard.kind in kinds
    ):
        yield _SAME_CHECK


def _save(found: Fix, out: Path) -> None:
    write_record(out / RECORD, found)
