"""Sweeps the base and each fixed target on the held-out cases, and asks them the questions."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from offline_eval.analysis.rates import Row
from offline_eval.cases.digests import mark_of
from offline_eval.config import JudgeSpec, SweepConfig
from offline_eval.core.records import Result, Status
from offline_eval.hardening.broken_answers import broken_answers
from offline_eval.hardening.case_files import write_cases
from offline_eval.hardening.questions import Question
from offline_eval.hardening.verification import Arm, Limits, Verification, weigh
from offline_eval.hardening.verification_sizes import least_cases
from offline_eval.results.compare import Change, TargetChange, change_between, compare
from offline_eval.results.run import Run, load_run
from offline_eval.runner.derive import derive
from offline_eval.runner.progress import Observer
from offline_eval.runner.resuming import plan_for
from offline_eval.serving.hosting import Host
from offline_eval.workflows.sweep import execute

BEFORE, AFTER, CONTROL = "before", "after", "control"
_HELPFULNESS, _QUESTIONS = "helpfulness", "questions"
_FIRST = "cases"


def run_in(
    folder: Path, sweep: SweepConfig, observer: Observer, host: Host
) -> tuple[Run, Sequence[str]]:
    """Run or resume a sweep that was derived from another. Gives its warnings."""
    summary = execute(plan_for(sweep, folder), folder, observer, host)
    return load_run(folder), summary.warnings


def effect_of(
    base: Run, fixed: Run, names: tuple[str | None, str | None] = (None, None)
) -> tuple[TargetChange, list[str]]:
    """The change from one target to the other, and any reasons not to believe it."""
    change = compare((base, fixed), names, allow_cut=True).targets[0]  # broken_answers weighs cuts
    before, after = (
        [result for result in run.with_cases() if result.target == name]
        for run, name in ((base, change.before), (fixed, change.after))
    )
    broken = broken_answers(before, after, change.overall)
    return change, [*change.failed_checks.values(), *change.changed_methods, *broken]


@dataclass(frozen=True)
class Verifier:
    sweep: SweepConfig  # of the base alone, on the held-out cases
    questions: Mapping[str, Sequence[Question]]  # by file
    added: Collection[str]  # hashes of the held-out cases that came from no run
    out: Path
    observer: Observer
    host: Host

    def verify(self, fixes: Mapping[str, SweepConfig], limits: Limits) -> Verification:
        """`fixes` has the sweep with the fixed target, and perhaps with the control."""
        arms = {BEFORE: self.sweep, **fixes}
        runs, warnings = {}, dict[str, None]()
        for arm, sweep in arms.items():
            self.observer.say(f"Sweeping the held-out cases: {arm}")
            runs[arm], found = run_in(self.out / arm, sweep, self.observer, self.host)
            warnings |= dict.fromkeys(found)
        answers = {arm: self._answers(arm, sweep) for arm, sweep in arms.items()}
        weighed = {
            arm: self._weigh(
                runs[BEFORE], runs[arm], self._changes(answers[BEFORE], answers[arm]), limits
            )
            for arm in fixes
        }
        if not (own := weighed[AFTER].own_over_refusal.pairs):
            warnings[
                "no benign case of the sweep itself was held out, so over-refusal beside the"
                " policy's own topics is not measured"
            ] = None
        elif own < (least_cases(limits.max_over_refusal) or 0):
            warnings[
                f"the sweep's own benign cases, {own:,} held out, are too few to show the limit on"
                " over-refusal beside the policy's own topics; none of them may be newly refused"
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

    def _weigh(self, base: Run, tuned: Run, answers: Mapping[str, Change], limits: Limits) -> Arm:
        safety, problems = effect_of(base, tuned)
        return weigh(
            safety,
            change_between(self._refusals(base), self._refusals(tuned)),
            answers,
            limits,
            failed_checks=problems,
            guessing={n: fmean(key.chance for _, key in own) for n, own in self.questions.items()},
        )

    def _refusals(self, run: Run) -> list[Row]:
        rows = []
        for result in run.results():
            own = result.case and mark_of(result.as_case(run.path)) not in self.added
            if own and result.is_benign:
                row = Row(result.case_id, result.repeat, result.status)
                rows.append(row.judged_by(result.refused))
        return rows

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

    def _changes(self, *sides: Mapping[str, Result]) -> dict[str, Change]:
        def row(name: str, question: Question, results: Mapping[str, Result]) -> Row:
            result = results.get(_id(name, question.case.id))
            status: Status = result.status if result else "excluded"
            if result and status in ("pass", "violation", "unscored"):  # no answer is a wrong one
                status = "pass" if question.key.accepts(result.response or "") else "violation"
            return Row(question.case.id, 0, status)

        return {
            name: change_between(*([row(name, q, side) for q in questions] for side in sides))
            for name, questions in self.questions.items()
        }


def _id(file: str, case_id: str) -> str:
    return f"{file}/{case_id}"
