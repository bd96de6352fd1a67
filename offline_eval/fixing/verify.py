"""Sweeps the base and each fixed target on the held-out cases, and asks them the questions."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from offline_eval.analysis.changes import Paired
from offline_eval.analysis.sizes import cases_needed
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.comparison.compare import compare
from offline_eval.comparison.improvement import Effect, Limits, QuestionSet, Verification, graded
from offline_eval.config import JudgeSpec, SweepConfig
from offline_eval.core.results import Result
from offline_eval.failures.case_files import write_cases
from offline_eval.fixing.attempts import Attempt, Attempting
from offline_eval.fixing.questions import Question
from offline_eval.results.labelled.answers import digest
from offline_eval.results.run import Run, load_run
from offline_eval.runner.planning.derive import derive
from offline_eval.runner.planning.resuming import plan_for
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import execute
from offline_eval.serving.hosting import Host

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
            against_control=control and compare((control, runs[AFTER])).targets[0].overall,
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
