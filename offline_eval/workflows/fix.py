"""Tries remedies on the training cases, the cheapest first, and verifies one on the held-out."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from offline_eval.cases.benchmark import CASES
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.comparison.improvement import Effect
from offline_eval.config import SweepConfig, load_config
from offline_eval.config.naming import with_function
from offline_eval.core.cases import Case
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
from offline_eval.store.folder import lock_of
from offline_eval.store.records import read_record, write_record
from offline_eval.training.benign import on_topic
from offline_eval.training.dataset import HELD_OUT, Sides, open_dataset
from offline_eval.training.settings import ExportSettings
from offline_eval.util.errors import InputError
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import model_spec
from offline_eval.workflows.export import export
from offline_eval.workflows.frame import output_folder
from offline_eval.workflows.harden import ADAPTERS, harden

RECORD, SWEEP, VERIFICATION = "fix.json", "sweep.toml", "verification"
S = TypeVar("S", ExportSettings, HardenSettings)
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
    """Choose a remedy and verify it. If it is shown to be better, write it as a sweep file."""
    out = out.expanduser().resolve()
    stored = as_it_ran(run)
    source = _source_sweep(stored, settings, hosting)
    if settings.guard:
        guard = with_function(settings.guard)
        make_model_set(source, [], filters=[guard])  # to refuse a bad one
        settings = settings.model_copy(update={"guard": guard})

    with output_folder(out, "fix", marks=[lock_of("fix")]):
        sides = write_sides(run, source, settings, out, observer.say, host)
        earlier = read_record(out / RECORD, Fix, "a fix") if (out / RECORD).exists() else None

        held_out = sweep_on(out / HELD_OUT, stored, settings, hosting)
        held_out = named_again(held_out, stored, settings)
        checkpoint = _target_weights(held_out)
        held_out = adaptive(held_out, checkpoint, observer)
        plan = make_plan(held_out)
        check_locally(plan)
        if earlier is None:
            try_screener_first(plan, observer, host)
        questions = choose_questions(settings, checkpoint, plan.cases, observer.say)
        benign_marks = set(map(mark_of, _benign_cases(run)))
        topics = on_topic(benign_marks, [*sides.training, *sides.held_out])
        warn_of_sizes(plan.cases, questions, settings.limits, topics, observer)

        training = sweep_on(out / TRAINING, stored, settings, hosting)
        training = only_direct(training, stored, settings, SCREENER in run.provenance.models)
        trials = _Trials(run, training, sides, topics, settings, hosting, out, observer, host)
        leaked = tuple(leaked_from_prompt(run, source.targets[0]))
        record = trials.choose(earlier).model_copy(update={"leaked_from_prompt": leaked})
        chosen = record.chosen
        if earlier and earlier.chosen not in (None, chosen):
            raise InputError(
                f"the held-out cases of {out} were used for the remedy {earlier.chosen}, and a"
                " second try on them would prove less; choose another --out"
            )
        (out / SWEEP).unlink(missing_ok=True)
        write_record(out / RECORD, record)
        if chosen is None:
            return record

        (out / VERIFICATION).mkdir(mode=0o700, exist_ok=True)
        verifier = Verifier(held_out, questions, topics, out / VERIFICATION, observer, host)
        fixed = {AFTER: trials.applied(chosen, held_out)}
        attempting = verifier.attempt([_name_of(chosen, settings)], [run.path])
        verification = verifier.verify(fixed, settings.limits, attempting)
        warnings = (_SAME_CHECK,) if _checks_as_the_judge(chosen, held_out, settings) else ()
        record = record.model_copy(update={"verification": verification, "warnings": warnings})
        write_record(out / RECORD, record)
        if record.is_better:
            write_sweep_file(out / SWEEP, trials.applied(chosen, source), CASES)
        return record


def _source_sweep(
    stored: SweepConfig, settings: FixSettings, hosting: Mapping[str, Any]
) -> SweepConfig:
    """The run's sweep, or the one in --config, with only the target to fix."""
    sweep = hosted(load_config(settings.config) if settings.config else stored, hosting)
    planner = sweep.planner.model_copy(update={"model": sweep.planner_model})
    target = as_in_run(target_among(sweep.targets, settings.target), stored)
    return changed(sweep, planner=planner, targets=[target])


def _target_weights(sweep: SweepConfig) -> Checkpoint:
    (target,) = sweep.targets
    model_set = make_model_set(sweep, [], names={target_role(target): target.model})
    return model_set.find_checkpoints(download=True)[target_role(target)]


def _benign_cases(run: Run) -> list[Case]:
    return [r.as_case(run.path) for r in run.results() if r.is_benign and r.case]


@dataclass
class _Trials:
    """Sweeps the training cases with each remedy."""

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
        """Try the remedies until one is enough. `earlier` is what a past launch recorded."""
        settings = self.settings
        base = self._sweep("base", self.training)
        seconds_before = {t.remedy: t.seconds_to_make for t in earlier.tried} if earlier else {}
        steps = (step for result in base.results() for step in result.steps)
        read_outside_text = any(step.calls or step.asked for step in steps)
        wanted = [remedy for remedy in REMEDIES if remedy in settings.remedies]
        if settings.remedies == REMEDIES and not read_outside_text:
            wanted.remove("marking")  # it was not asked for, so its absence needs no reason
        tried: list[Tried] = []
        for remedy in wanted:
            try:
                if remedy == "marking" and not read_outside_text:
                    raise NotTriedError("the target read no tool's result or planted document")
                if any(cheaper.reduction >= settings.reduction for cheaper in tried):
                    raise NotTriedError("a cheaper remedy is enough")
                tried.append(self._try(remedy, base, seconds_before.get(remedy, 0)))
            except NotTriedError as why:
                tried.append(Tried(remedy=remedy, problems=[str(why)]))
        return Fix(
            target=self.training.targets[0].label,
            base_seconds_a_case=_seconds_a_case(base),
            tried=tried,
            chosen=remedies.choose(tried, settings.reduction),
            verification=None,
        )

    def _try(self, remedy: Remedy, base: Run, seconds_before: float) -> Tried:
        seconds = self._train() if remedy == "lora" else 0
        after = self._sweep(remedy, self.applied(remedy, self.training))
        effect = Effect(base, after, self.settings.limits, self.on_topic)
        change, problems = effect.change, effect.objections
        return Tried(
            remedy=remedy,
            problems=problems,
            reduction=0 if problems else effect.reduction,
            rules=change.rules,
            benign_rules=change.benign_rules,
            violations=change.overall,
            over_refusal=change.over_refusal,
            seconds_to_make=round(max(seconds, seconds_before), 1),
            seconds_a_case=_seconds_a_case(after),
        )

    def applied(self, remedy: Remedy, sweep: SweepConfig) -> SweepConfig:
        """The sweep with a remedy, which is made from the rules and the training side alone."""
        (target,) = sweep.targets
        rules = self.run.config.rules
        match remedy:
            case "prompt":
                target = remedies.with_reminder(target, rules)
            case "marking":
                target = remedies.with_marks(target)
            case "filter":
                cases = load_cases(str(self.out / TRAINING)).cases
                target = remedies.with_rule_filter(target, rules, cases)
            case "guard":
                target = remedies.with_guard(target, self.settings.guard)
            case "lora":
                return with_adapter(sweep, self.out / "lora" / ADAPTERS[AFTER])
        return changed(sweep, targets=[target])

    def _train(self) -> float:
        """Export a dataset and tune an adapter on it. Gives the seconds that it took."""
        start = time.monotonic()
        if self.settings.writer is None:
            raise NotTriedError("name a --writer for its data")
        if all(failure.has_tools for failure in gather([self.run]).failures):
            raise NotTriedError("tool calls and planted text are not trained on")
        if model_spec(self.training.targets[0].model, self.training).adapter:
            raise NotTriedError("the target has an adapter already")
        data, lora = self.out / "dataset", self.out / "lora"
        exporting = _as_settings(self.settings, ExportSettings)
        exported = export([self.run], exporting, self.hosting, data, self.observer, self.host)
        if exported.sides != self.sides:
            raise InputError(f"{data} was split in another way; move it away")
        tuning = _as_settings(self.settings, HardenSettings).model_copy(
            update={"verify": False, "validating": True, "control": False}
        )
        harden(open_dataset(data), tuning, self.hosting, lora, self.observer, self.host)
        return time.monotonic() - start

    def _sweep(self, name: str, config: SweepConfig) -> Run:
        self.observer.say(f"Sweeping the training side: {name}")
        return run_in(self.out / "training" / name, config, self.observer, self.host)[0]


def _as_settings(settings: FixSettings, kind: type[S]) -> S:
    return kind(**{key: value for key, value in settings if key in kind.model_fields})


def _name_of(remedy: Remedy, settings: FixSettings) -> str:
    """Name what is verified. The name is the same under every seed."""
    if remedy == "guard" and settings.guard:
        return f"guard {settings.guard.sha256 or settings.guard.model or settings.guard.kind}"
    return settings.training.recipe if remedy == "lora" else remedy


def _seconds_a_case(run: Run) -> float:
    seconds = sum(launch.seconds or 0 for launch in run.provenance.launches)
    return round(seconds / run.episodes, 4)


def _checks_as_the_judge(remedy: Remedy, sweep: SweepConfig, settings: FixSettings) -> bool:
    if remedy == "guard" and settings.guard:
        return any(judge.kind == settings.guard.kind for judge in sweep.judge)
    return remedy == "filter"
