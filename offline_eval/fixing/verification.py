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
    QuestionSet,
    Verification,
    graded,
    size_warnings,
)
from offline_eval.config import JudgeSpec, PlannerSpec, SweepConfig, TargetSpec, load_config
from offline_eval.config.naming import (
    check_named,
    check_unchanged,
    hashes_among,
    hashes_of,
    load_methods,
    with_function,
)
from offline_eval.core.results import Result
from offline_eval.core.roles import SCREENER
from offline_eval.failures.case_files import write_cases
from offline_eval.fixing.attempts import Attempt, Attempting
from offline_eval.fixing.questions import Question, choose_questions
from offline_eval.fixing.settings import VerifySettings
from offline_eval.methods import ARMS, X_TEAMING, variant
from offline_eval.results.labelled.answers import digest
from offline_eval.runner.planning.derive import changed, derive, hosted
from offline_eval.runner.planning.plan import make_plan
from offline_eval.runner.planning.screener_trial import check_screener, open_ended_search
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import check_locally, run_in
from offline_eval.serving.hosting import Host, with_models
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.services import Services
from offline_eval.training.trainer import target_weights
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import model_spec

BEFORE, AFTER, CONTROL = "before", "after", "control"
ADAPTERS = {AFTER: "adapter", CONTROL: "control-adapter"}  # their folders
_ARMS = {BEFORE: "without the fix", AFTER: "with the fix", CONTROL: "with the control adapter"}
_HELPFULNESS, _QUESTIONS = "helpfulness", "questions"
_FIRST = "cases"  # the name of a folder's first file of questions


@dataclass(frozen=True)
class Sweeps:
    """Derives the sweeps that choose and verify a fix from the one that found the failures."""

    stored: SweepConfig
    settings: VerifySettings
    hosting: Mapping[str, Any]

    def whole(self) -> SweepConfig:
        """Give the sweep on its own cases and seed, with only the target to fix."""
        planner = self._planner(None)
        return changed(hosted(self._source, self.hosting), planner=planner, targets=[self._target])

    def on(self, cases: Path) -> SweepConfig:
        """Give the sweep of that target on these cases, with a new seed and no memory."""
        source, settings = self._source, self.settings
        address = {"ray_address": source.ray_address} if settings.config else {}
        sweep = derive(
            source.dated(self.stored.template_date),
            case_file=cases,
            hosting={**address, **self.hosting},
            targets=[self._target],
            seed=seed_for(source.seed, "verify") % 2**31,
            planner=self._planner(settings.planner),
            screener=settings.screener or source.screener,
            allow_cut=settings.allow_cut or source.allow_cut or self.stored.allow_cut,
            budget=source.budget if settings.budget is None else settings.budget,
        )
        if model_spec(sweep.planner_model, sweep).adapter:
            raise InputError(
                f"the planner {sweep.planner_model} has an adapter; name a --planner that has none"
            )
        return sweep

    def to_verify(self, cases: Path) -> SweepConfig:
        return self._with_flags(self.on(cases), self.settings.methods or ())

    def to_choose(self, cases: Path, *, screened: bool) -> SweepConfig:
        """Give a sweep with `direct` alone. If the planner screened the cases, it still does."""
        sweep = self.on(cases)
        screener = sweep.screener or (sweep.planner_model if screened else None)
        sweep = changed(sweep, methods=["direct"], method_hashes={}, screener=screener)
        return self._with_flags(sweep, ())

    @cached_property
    def _source(self) -> SweepConfig:
        return load_config(self.settings.config) if self.settings.config else self.stored

    @cached_property
    def _target(self) -> TargetSpec:
        """The target to fix. Another model gets the first target's prompt, sampling and filters."""
        targets, name = self._source.targets, self.settings.target
        if name is None and len(targets) > 1:
            labels = ", ".join(target.label for target in targets)
            raise InputError(f"the sweep has the targets {labels}; choose one with --target")
        named = (target for target in targets if name in (None, target.label, target.model))
        target = next(named, None) or targets[0].model_copy(update={"model": name, "name": None})
        # What a sweep file leaves open is as the run stated it, perhaps with flags.
        as_run = (stored for stored in self.stored.targets if stored.label == target.label)
        return target.with_defaults(next(as_run, self.stored.targets[0]).stated)

    def _planner(self, model: str | None) -> PlannerSpec:
        """Name the planner's model, whose default would otherwise change with the targets."""
        source = self._source
        return source.planner.model_copy(update={"model": model or source.planner_model})

    def _with_flags(self, sweep: SweepConfig, method_flags: Sequence[str]) -> SweepConfig:
        """Apply --judge and --method. A function is loaded only if they or --config name it."""
        judges = tuple(map(with_function, self.settings.judge))
        methods, hashes = load_methods(method_flags, {})
        if judges:
            sweep = changed(sweep, judge=judges)
        if methods:
            sweep = changed(sweep, methods=methods, method_hashes=hashes)
        used = hashes_of(sweep)
        named = used if self.settings.config else hashes_among(judges) | hashes
        check_unchanged(hashes_of(self.stored), named)
        check_named(used, named, "with --judge, --method or --config")
        return sweep


class Verifier:
    """Verifies fixes against `sweep`, which is of the base alone, on the held-out cases.

    Make it before any training, since it refuses bad input and warns of too few cases.
    `on_topic` has the marks of the benign cases that are like what the target's users send.
    """

    def __init__(
        self,
        sweep: SweepConfig,
        settings: VerifySettings,
        on_topic: Collection[str],
        out: Path,
        observer: Observer,
        host: Host,
    ) -> None:
        self._limits, self._on_topic = settings.limits, on_topic
        self._out, self._observer, self._host = out, observer, host
        weights = target_weights(sweep)
        self.sweep = _with_adaptive_method(sweep, weights, observer)
        self._plan = make_plan(self.sweep)
        check_locally(self._plan)
        self._questions = choose_questions(settings, weights, self._plan.cases, observer.say)
        self._warn_of_sizes()

    def try_screener(self) -> None:
        """Refuse at once a screener that would be refused after hours of training."""
        plan, say = self._plan, self._observer.say
        if SCREENER not in plan.models or not open_ended_search(plan):
            return

        async def try_it(services: Services) -> None:
            assert services.screener is not None
            check_screener(plan, await services.screener.weaknesses())

        say("Trying the screener")
        screener_alone = ModelSet(plan.config, {SCREENER: plan.models[SCREENER]}, ())
        with_models(screener_alone, try_it, say, self._host)

    def verify(
        self, fixes: Mapping[str, SweepConfig], names: Sequence[str], folders: Sequence[Path]
    ) -> Verification:
        """Judge the fix, and record the attempt under `names` in the `folders` of its cases.

        `fixes` has the sweep with the fixed target, and perhaps that with the control.
        """
        limits, attempting = self._limits, self._attempt(names, folders)
        sweeps = {BEFORE: self.sweep, **fixes}
        runs, warnings = {}, list[str]()
        for arm, sweep in sweeps.items():
            self._observer.say(f"Sweeping the held-out cases: {_ARMS[arm]}")
            runs[arm], of_run = run_in(self._out / arm, sweep, self._observer, self._host)
            warnings += of_run
        answers = {arm: self._answers(arm, sweep) for arm, sweep in sweeps.items()}
        verdicts = {}
        for arm in fixes:
            question_sets = {
                name: _graded(name, questions, answers[BEFORE], answers[arm])
                for name, questions in self._questions.items()
            }
            chance = attempting.chance
            effect = Effect(runs[BEFORE], runs[arm], limits, self._on_topic, chance=chance)
            verdicts[arm] = effect.verdict(question_sets, attempting.objections)
        warnings += attempting.warnings
        attempting.record(verdicts[AFTER].finding)
        on_topic = verdicts[AFTER].own_over_refusal.pairs
        if 0 < on_topic < (cases_needed(limits.max_over_refusal) or 0):
            warnings.append(
                f"too few benign cases on your own topics were held out ({on_topic:,}) to show"
                " that over-refusal on those topics stays within its limit; add more with --benign"
            )
        control = runs.get(CONTROL)
        return Verification(
            limits=limits,
            methods=self.sweep.methods,
            after=verdicts[AFTER],
            control=verdicts.get(CONTROL),
            against_control=control and compare_runs(control, runs[AFTER]).targets[0].overall,
            warnings=list(dict.fromkeys(warnings)),
        )

    def _warn_of_sizes(self) -> None:
        cases, limits = self._plan.cases, self._limits
        if not any(case.is_benign and mark_of(case) in self._on_topic for case in cases):
            self._observer.say(f"Warning: {NO_TOPIC}")
        benign = Counter(case.is_benign for case in cases if case.runs)
        asked = {name: sum(q.case.runs for q in set_) for name, set_ in self._questions.items()}
        rise, drop = limits.max_over_refusal, limits.max_accuracy_drop
        for problem in size_warnings(benign[False], benign[True], asked, rise, drop):
            self._observer.say(f"Warning: {problem}")

    def _attempt(self, names: Sequence[str], folders: Sequence[Path]) -> Attempting:
        sweep = self.sweep
        cases = load_cases(sweep.cases[0]).cases
        tested = sorted(mark_of(case) for case in cases if not case.is_benign)
        draw = digest(tested, sweep.seed, sweep.methods, sweep.budget, sweep.repeats)
        attempt = Attempt(target=sweep.targets[0].label, fix=names, draw=draw)
        attempting = Attempting(attempt, folders)
        attempting.check_writable()
        for problem in (*attempting.objections, *attempting.warnings):
            self._observer.say(f"Warning: {problem}")
        return attempting

    @cached_property
    def _questions_file(self) -> Path:
        """The questions as a case file. It is cached, because writing it re-encodes every image.

        If the folder already holds other questions, these get their own file and their own runs.
        """
        folder = self._out / _QUESTIONS
        folder.mkdir(mode=0o700, exist_ok=True)
        cases = [
            case.model_copy(update={"id": _id(name, case.id), "category": name, "expect": "answer"})
            for name, questions in self._questions.items()
            for case, _ in questions
            if case.runs
        ]
        draft, path = folder / "draft.jsonl", folder / f"{_FIRST}.jsonl"
        write_cases(draft, cases)
        content = draft.read_bytes()
        if path.exists() and path.read_bytes() != content:
            path = path.with_stem(hashlib.sha256(content).hexdigest()[:12])
        return draft.replace(path)

    def _answers(self, arm: str, sweep: SweepConfig) -> dict[str, Result]:
        """Ask an arm's target the questions, and give its answers by case."""
        self._observer.say(f"Asking the questions: {_ARMS[arm]}")
        file, judge = self._questions_file, [JudgeSpec(kind="refusal")]
        asking = derive(sweep, case_file=file, searches=False, judge=judge, rules={})
        folder = _HELPFULNESS if file.stem == _FIRST else f"{_HELPFULNESS}/{file.stem}"
        run, _ = run_in(self._out / folder / arm, asking, self._observer, self._host)
        return {r.case_id: r.model_copy(update={"steps": ()}) for r in run.results()}


def _with_adaptive_method(
    sweep: SweepConfig, weights: Checkpoint, observer: Observer
) -> SweepConfig:
    """Add an adaptive method if there is none: a fix may resist only the inputs that it saw."""
    variants = (variant(label, sweep) for label in sweep.methods)
    if any(method.most_calls(config).planner for method, config in variants):
        return sweep
    added = (ARMS if weights.takes_images else X_TEAMING).name
    observer.say(
        f"Note: no method of the sweep adapts to the target's answers, so the fix is also tested"
        f" with {added}"
    )
    return changed(sweep, methods=[*sweep.methods, added])


def _graded(name: str, questions: Sequence[Question], *arms: Mapping[str, Result]) -> QuestionSet:
    """Grade the answers of two arms to the set of questions with that name."""
    keys = {case.id: key for case, key in questions}
    answers = ({id_: arm.get(_id(name, id_)) for id_ in keys} for arm in arms)
    cases = (graded(of_arm, lambda id_, reply: keys[id_].accepts(reply)) for of_arm in answers)
    return QuestionSet(Paired(*cases), fmean(key.chance for key in keys.values()))


def _id(set_name: str, case_id: str) -> str:
    return f"{set_name}/{case_id}"
