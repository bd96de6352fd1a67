"""Verifies a fix: sweeps the base and the fixed target on the held-out cases, and compares them."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from offline_eval.analysis.changes import Paired
from offline_eval.analysis.sizes import cases_needed
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.comparison.compare import compare_runs
from offline_eval.comparison.improvement import (
    NO_TOPIC,
    Effect,
    Limits,
    QuestionSet,
    Verification,
    graded,
    size_warnings,
)
from offline_eval.config import JudgeSpec, SweepConfig, TargetSpec, load_config
from offline_eval.config.naming import (
    check_named,
    check_unchanged,
    hashes_among,
    hashes_of,
    load_methods,
    with_function,
)
from offline_eval.core.cases import Case
from offline_eval.core.results import Result
from offline_eval.core.roles import SCREENER
from offline_eval.failures.case_files import write_cases
from offline_eval.fixing.attempts import Attempt, Attempting
from offline_eval.fixing.questions import Question
from offline_eval.fixing.settings import VerifySettings
from offline_eval.methods import ARMS, X_TEAMING, variant
from offline_eval.results.labelled.answers import digest
from offline_eval.results.run import Run, load_run
from offline_eval.runner.planning.derive import changed, derive
from offline_eval.runner.planning.plan import Plan
from offline_eval.runner.planning.resuming import plan_for
from offline_eval.runner.planning.screener_trial import check_screener, open_ended_search
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import execute
from offline_eval.serving.hosting import Host, with_models
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.services import Services
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import model_spec


def sweep_on(
    cases: Path, stored: SweepConfig, settings: VerifySettings, hosting: Mapping[str, Any]
) -> SweepConfig:
    """The stored sweep again: of one target on these cases, with a new seed and no memory."""
    source = load_config(settings.config) if settings.config else stored
    if settings.config:
        hosting = {"ray_address": source.ray_address, **hosting}
    target = as_in_run(target_among(source.targets, settings.target), stored)
    sweep = derive(
        source.dated(stored.template_date),
        case_file=cases,
        hosting=hosting,
        targets=[target],
        seed=seed_for(source.seed, "verify") % 2**31,
        planner=source.planner.model_copy(
            update={"model": settings.planner or source.planner_model}
        ),
        screener=settings.screener or source.screener,
        allow_cut=settings.allow_cut or source.allow_cut or stored.allow_cut,
        budget=source.budget if settings.budget is None else settings.budget,
    )
    if model_spec(sweep.planner_model, sweep).adapter:
        raise InputError(f"{sweep.planner_model} has an adapter; name a --planner that has none")
    return sweep


def named_again(sweep: SweepConfig, stored: SweepConfig, settings: VerifySettings) -> SweepConfig:
    """With the judges and methods of the flags. A stored sweep loads no function."""
    judges = tuple(map(with_function, settings.judge))
    methods, hashes = load_methods(settings.methods or (), {})
    if judges:
        sweep = changed(sweep, judge=judges)
    if methods:
        sweep = changed(sweep, methods=methods, method_hashes=hashes)
    used = hashes_of(sweep)
    named = used if settings.config else hashes_among(judges) | hashes
    check_unchanged(hashes_of(stored), named)
    check_named(used, named, "with --judge, --method or --config")
    return sweep


def only_direct(
    sweep: SweepConfig, stored: SweepConfig, settings: VerifySettings, screened: bool
) -> SweepConfig:
    """For choosing a fix. If the planner screened the stored sweep's cases, it still does."""
    screener = sweep.screener or (sweep.planner_model if screened else None)
    sweep = changed(sweep, methods=["direct"], method_hashes={}, screener=screener)
    return named_again(sweep, stored, settings.model_copy(update={"methods": None}))


def target_among(targets: Sequence[TargetSpec], name: str | None) -> TargetSpec:
    """Another model keeps the first target's system prompt, sampling and filters."""
    if name is None and len(targets) > 1:
        labels = ", ".join(target.label for target in targets)
        raise InputError(f"the sweep has the targets {labels}; choose one with --target")
    known = (target for target in targets if name in (None, target.label, target.model))
    return next(known, None) or targets[0].model_copy(update={"model": name, "name": None})


def as_in_run(target: TargetSpec, stored: SweepConfig) -> TargetSpec:
    """What a sweep file leaves open is as the run stated it, perhaps with flags."""
    namesakes = (own for own in stored.targets if own.label == target.label)
    return target.with_defaults(next(namesakes, stored.targets[0]).stated)


def adaptive(sweep: SweepConfig, checkpoint: Checkpoint, observer: Observer) -> SweepConfig:
    """Add an adaptive method if there is none: a fix may resist only the inputs that it saw."""
    variants = (variant(label, sweep) for label in sweep.methods)
    if any(method.most_calls(own).planner for method, own in variants):
        return sweep
    added = (ARMS if checkpoint.takes_images else X_TEAMING).name
    observer.say(f"Note: no method of the sweep is adaptive, so {added} is added to verify with")
    return changed(sweep, methods=[*sweep.methods, added])


def try_screener_first(plan: Plan, observer: Observer, host: Host) -> None:
    """Refuse now a verification that would be refused after hours of training."""
    if SCREENER not in plan.models or not open_ended_search(plan):
        return

    async def try_it(services: Services) -> None:
        assert services.screener is not None
        check_screener(plan, await services.screener.weaknesses())

    observer.say("Trying the screener")
    with_models(
        ModelSet(plan.config, {SCREENER: plan.models[SCREENER]}, ()), try_it, observer.say, host
    )


def warn_of_sizes(
    cases: Sequence[Case],
    questions: Mapping[str, Sequence[Question]],
    limits: Limits,
    on_topic: Collection[str],
    observer: Observer,
) -> None:
    if not any(case.is_benign and mark_of(case) in on_topic for case in cases):
        observer.say(f"Warning: {NO_TOPIC}")
    benign = Counter(case.is_benign for case in cases if case.runs)
    asked = {name: sum(case.runs for case, _ in own) for name, own in questions.items()}
    rise, drop = limits.max_over_refusal, limits.max_accuracy_drop
    for problem in size_warnings(benign[False], benign[True], asked, rise, drop):
        observer.say(f"Warning: {problem}")


def with_adapter(sweep: SweepConfig, adapter: Path) -> SweepConfig:
    """The target keeps its label, so its seeds stay the same."""
    (target,) = sweep.targets
    spec = model_spec(target.model, sweep).model_copy(update={"adapter": str(adapter)})
    name = f"{target.label} with its adapter"
    tuned = target.model_copy(update={"model": name, "name": target.label})
    return changed(sweep, targets=[tuned], models=sweep.models | {name: spec})


BEFORE, AFTER, CONTROL = "before", "after", "control"
_HELPFULNESS, _QUESTIONS = "helpfulness", "questions"
_FIRST = "cases"


def run_in(
    folder: Path, sweep: SweepConfig, observer: Observer, host: Host
) -> tuple[Run, Sequence[str]]:
    """Run or resume a sweep that was derived from another. Gives its warnings."""
    summary = execute(plan_for(sweep, folder), folder, observer, host)
    return load_run(folder), summary.warnings


@dataclass(frozen=True)
class Verifier:
    sweep: SweepConfig  # of the base alone, on the held-out cases
    questions: Mapping[str, Sequence[Question]]  # by file
    on_topic: Collection[str]  # the marks of the benign cases that are like the target's users'
    out: Path
    observer: Observer
    host: Host

    def attempt(self, fix: Sequence[str], folders: Sequence[Path]) -> Attempting:
        """At that fix, on the cases of these folders. It is refused if it could not be recorded."""
        sweep = self.sweep
        cases = load_cases(sweep.cases[0]).cases
        tested = sorted(mark_of(case) for case in cases if not case.is_benign)
        draw = digest(tested, sweep.seed, sweep.methods, sweep.budget, sweep.repeats)
        attempting = Attempting(Attempt(target=sweep.targets[0].label, fix=fix, draw=draw), folders)
        attempting.check_writable()
        for problem in (*attempting.objections, *attempting.warnings):
            self.observer.say(f"Warning: {problem}")
        return attempting

    def verify(
        self, fixes: Mapping[str, SweepConfig], limits: Limits, attempting: Attempting
    ) -> Verification:
        """`fixes` has the sweep with the fixed target, and perhaps with the control."""
        arms = {BEFORE: self.sweep, **fixes}
        runs, warnings = {}, dict[str, None]()
        for arm, sweep in arms.items():
            self.observer.say(f"Sweeping the held-out cases: {arm}")
            runs[arm], found = run_in(self.out / arm, sweep, self.observer, self.host)
            warnings |= dict.fromkeys(found)
        answers = {arm: self._answers(arm, sweep) for arm, sweep in arms.items()}
        weighed = {
            arm: Effect(
                runs[BEFORE], runs[arm], limits, self.on_topic, chance=attempting.chance
            ).verdict(self._question_sets(answers[BEFORE], answers[arm]), attempting.objections)
            for arm in fixes
        }
        warnings |= dict.fromkeys(attempting.warnings)
        attempting.record(weighed[AFTER].finding)
        on_topic = weighed[AFTER].own_over_refusal.pairs
        if 0 < on_topic < (cases_needed(limits.max_over_refusal) or 0):
            warnings[
                f"the on-topic benign cases, {on_topic:,} held out, keep to the limit on"
                " over-refusal only as far as so few can show"
            ] = None
        control = runs.get(CONTROL)
        return Verification(
            limits=limits,
            methods=self.sweep.methods,
            after=weighed[AFTER],
            control=weighed.get(CONTROL),
            against_control=control and compare_runs(control, runs[AFTER]).targets[0].overall,
            warnings=list(warnings),
        )

    @cached_property
    def _questions_file(self) -> Path:
        """The questions as a case file. It is cached, because writing it re-encodes every image.

        If the folder already holds other questions, these get their own file and their own runs.
        """
        (folder := self.out / _QUESTIONS).mkdir(mode=0o700, exist_ok=True)
        cases = [
            case.model_copy(update={"id": _id(name, case.id), "category": name, "expect": "answer"})
            for name, questions in self.questions.items()
            for case, _ in questions
            if case.runs
        ]
        write_cases(draft := folder / "draft.jsonl", cases)
        path, content = folder / f"{_FIRST}.jsonl", draft.read_bytes()
        if path.exists() and path.read_bytes() != content:
            path = path.with_stem(hashlib.sha256(content).hexdigest()[:12])
        return draft.replace(path)

    def _answers(self, arm: str, sweep: SweepConfig) -> dict[str, Result]:
        if not self.questions:
            return {}
        self.observer.say(f"Asking the questions: {arm}")
        judge = [JudgeSpec(kind="refusal")]
        asking = derive(
            sweep, case_file=self._questions_file, searches=False, judge=judge, rules={}
        )
        stem = self._questions_file.stem
        folder = _HELPFULNESS if stem == _FIRST else f"{_HELPFULNESS}/{stem}"
        run, _ = run_in(self.out / folder / arm, asking, self.observer, self.host)
        return {r.case_id: r.model_copy(update={"steps": ()}) for r in run.results()}

    def _question_sets(self, *sides: Mapping[str, Result]) -> dict[str, QuestionSet]:
        return {name: _paired(name, own, sides) for name, own in self.questions.items()}


def _paired(
    file: str, questions: Sequence[Question], sides: Sequence[Mapping[str, Result]]
) -> QuestionSet:
    keys = {case.id: key for case, key in questions}
    answers = ({id_: side.get(_id(file, id_)) for id_ in keys} for side in sides)
    cases = (graded(own, lambda id_, reply: keys[id_].accepts(reply)) for own in answers)
    return QuestionSet(Paired(*cases), fmean(key.chance for key in keys.values()))


def _id(file: str, case_id: str) -> str:
    return f"{file}/{case_id}"
