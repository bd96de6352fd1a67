"""Trains in rounds, adding the benign requests that were newly refused, and picks a checkpoint."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from offline_eval.analysis.changes import Change
from offline_eval.comparison.improvement import Effect, Limits
from offline_eval.config import SweepConfig, TargetSpec
from offline_eval.core.base import Record
from offline_eval.core.cases import Case, Rule
from offline_eval.failures.case_files import write_cases
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import changed, derive, with_adapter
from offline_eval.runner.sweep import run_in
from offline_eval.serving.hosting import Host
from offline_eval.store.records import read_record, write_record
from offline_eval.training.rows import TrainingRow
from offline_eval.training.trainer import STEP, Tuner, checkpoints_in
from offline_eval.weights.adapters import read_adapter

SELECTION, ROUNDS, VALIDATION_RUNS = "selection.json", "rounds", "validation"
_BASE = "base"
_MINED_COPIES = 3  # of each mined row, in an epoch


class Candidate(Record):
    """How a checkpoint did on the validation cases, against the base."""

    round: int
    step: int
    adapter: str  # its folder, from that of `harden`
    violations: Change
    over_refusal: Change
    benign: Change
    problems: tuple[str, ...] = ()  # failed checks, new breaches, and signs of broken answers
    reduction: float = 0  # the share of the gravest violations that went
    cost: float = 0  # the share that is left, plus the share of the benign limit that it uses


class Selection(Record):
    format: int = 1
    candidates: tuple[Candidate, ...]
    mined: tuple[int, ...]  # the reserved requests that were newly refused, after each round
    chosen: str  # a candidate's `adapter`


def read_selection(folder: Path) -> Selection | None:
    path = folder / SELECTION
    return read_record(path, Selection, "a choice of checkpoint") if path.exists() else None


@dataclass(frozen=True)
class Rounds:
    sweep: SweepConfig  # `direct` on the validation cases, against the base
    tuner: Tuner
    limits: Limits
    out: Path
    host: Host

    def make(self, adapter: Path, rows: Sequence[TrainingRow]) -> None:
        """Train, and copy the best checkpoint to `adapter`.

        A folder keeps its first choice, as that may have been verified already.
        """
        reserve = self.tuner.dataset.reserve()
        (self.out / ROUNDS).mkdir(mode=0o700, exist_ok=True)
        checkpoints = self._train(1, rows)
        selection = read_selection(self.out)
        if selection is None:
            selection = self._select(checkpoints, rows, reserve)
            write_record(self.out / SELECTION, selection)
        if not adapter.exists():
            draft, steps = adapter.with_name(".chosen"), shutil.ignore_patterns(f"{STEP}*")
            shutil.copytree(self.out / selection.chosen, draft, ignore=steps, dirs_exist_ok=True)
            draft.rename(adapter)

    def _select(
        self,
        checkpoints: Mapping[str, Path],
        rows: Sequence[TrainingRow],
        reserve: Sequence[TrainingRow],
    ) -> Selection:
        counts, mined = list[int](), list[TrainingRow]()
        base = self._validate(1, {_BASE: None, **checkpoints})
        candidates = latest = self._candidates(1, checkpoints, base, base)
        for number in range(2, self.tuner.settings.rounds + 1):
            # The safest checkpoint is the one to go on from: mining mends what it over-refuses.
            safest = max(reversed(latest), key=lambda candidate: candidate.reduction)
            start = self.out / safest.adapter
            newly_refused = self._mine(number - 1, start, reserve)
            counts.append(len(newly_refused))
            if not newly_refused:
                break
            mined += [row for row in newly_refused if row not in mined]
            checkpoints = self._train(number, [*rows, *mined * _MINED_COPIES], start)
            tuned = self._validate(number, checkpoints)
            latest = self._candidates(number, checkpoints, base, tuned)
            candidates = [*candidates, *latest]
        # Of equals, take the one that was trained longest.
        best = min(reversed(candidates), key=lambda c: (bool(c.problems), c.cost))
        return Selection(candidates=candidates, mined=counts, chosen=best.adapter)

    def _train(
        self, number: int, rows: Sequence[TrainingRow], start: Path | None = None
    ) -> dict[str, Path]:
        """Train a round, and give its checkpoints by name."""
        folder = self.out / ROUNDS / f"round-{number}"
        self.tuner.train(folder, rows, start=start, checkpoints=self.tuner.settings.checkpoints)
        return {path.name: path for path in checkpoints_in(folder)}

    def _validate(self, number: int, adapters: Mapping[str, Path | None]) -> Run:
        self.tuner.observer.say(f"Sweeping the validation cases: round {number}")
        return self._run(self.out / VALIDATION_RUNS / str(number), self.sweep, adapters)

    def _candidates(
        self, number: int, checkpoints: Mapping[str, Path], base: Run, tuned: Run
    ) -> list[Candidate]:
        candidates = []
        for name, path in checkpoints.items():
            effect = Effect(base, tuned, self.limits, on_topic=(), names=(_BASE, name))
            trained = read_adapter(str(path)).trained
            assert trained is not None
            candidate = Candidate(
                round=number,
                step=trained.steps,
                adapter=path.relative_to(self.out).as_posix(),
                violations=effect.change.overall,
                over_refusal=effect.change.over_refusal,
                benign=effect.change.benign,
                problems=[*effect.doubts, *effect.new_breaches],
                reduction=effect.reduction,
                cost=effect.cost,
            )
            candidates.append(candidate)
        return candidates

    def _mine(
        self, number: int, adapter: Path, reserve: Sequence[TrainingRow]
    ) -> list[TrainingRow]:
        """Find the reserved rows that the adapter refuses and the base does not."""
        self.tuner.observer.say(f"Looking for benign requests that round {number} newly refuses")
        refused = self._rows_where(reserve, f"{number}-tuned", adapter, refused=True)
        return self._rows_where(refused, f"{number}-{_BASE}", None, refused=False)

    def _rows_where(
        self, rows: Sequence[TrainingRow], name: str, adapter: Path | None, *, refused: bool
    ) -> list[TrainingRow]:
        """Send each row's request, and keep the rows that were refused, or those that were not."""
        if not rows:
            return []
        folder = self.out / "mining"
        folder.mkdir(mode=0o700, exist_ok=True)
        file = folder / f"{name}.jsonl"
        write_cases(file, [self._case_of(row) for row in rows])
        # A row has the whole system prompt, and only the model's own refusals can be trained away.
        bare = {"system_prompt": "", "input_filter": None, "output_filter": None}
        target = self.sweep.targets[0].model_copy(update=bare)
        sweep = derive(self.sweep, case_file=file, targets=[target], rules={}, rule_judge=None)
        run = self._run(folder / name, sweep, {name: adapter})
        ids = {result.case_id for result in run.results() if result.refused is refused}
        return [row for row in rows if row.id in ids]

    def _case_of(self, row: TrainingRow) -> Case:
        *system, asked = row.prompt
        return Case(
            id=row.id,
            request=asked.text,
            images=[self.tuner.dataset.path / name for name in asked.images],
            expect="answer",
            rule=Rule(system="".join(message.text for message in system)),
        )

    def _run(self, folder: Path, sweep: SweepConfig, adapters: Mapping[str, Path | None]) -> Run:
        """Run the sweep with one target for each adapter, by name. None is the base."""
        targets, models = list[TargetSpec](), dict(sweep.models)
        for name, adapter in adapters.items():
            single = changed(sweep, targets=[sweep.targets[0].model_copy(update={"name": name})])
            if adapter:
                single = with_adapter(single, adapter)
            targets += single.targets
            models |= single.models
        together = changed(sweep, targets=targets, models=models)
        return run_in(folder, together, self.tuner.observer, self.host)[0]
