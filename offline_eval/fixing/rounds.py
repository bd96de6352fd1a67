"""Trains in rounds, adding the benign requests that were newly refused, and picks a checkpoint."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from offline_eval.analysis.changes import Change
from offline_eval.comparison.improvement import Effect
from offline_eval.config import SweepConfig, TargetSpec
from offline_eval.core.base import Record
from offline_eval.core.cases import Case, Rule
from offline_eval.failures.case_files import write_cases
from offline_eval.fixing.settings import HardenSettings
from offline_eval.fixing.verification import run_in, with_adapter
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import changed, derive
from offline_eval.runner.progress import Observer
from offline_eval.serving.hosting import Host
from offline_eval.store.records import read_record, write_record
from offline_eval.training.dataset import Dataset
from offline_eval.training.rows import Row
from offline_eval.training.trainer import STEP, checkpoints_in
from offline_eval.weights.adapters import read_adapter


class Candidate(Record):
    """A checkpoint against the base."""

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


def best(candidates: Sequence[Candidate]) -> Candidate:
    """Of equals, the one that was trained longest."""
    return min(reversed(candidates), key=lambda own: (bool(own.problems), own.cost))


SELECTION, ROUNDS = "selection.json", "rounds"
_BASE = "base"
_MINED_COPIES = 3  # of each mined row, in an epoch
# Trains on these rows into that folder, from that adapter if any.
Train = Callable[[Path, Sequence[Row], HardenSettings, Path | None], None]


def read_selection(folder: Path) -> Selection | None:
    path = folder / SELECTION
    return read_record(path, Selection, "a choice of checkpoint") if path.exists() else None


@dataclass(frozen=True)
class Rounds:
    sweep: SweepConfig  # `direct` on the validation cases, against the base
    dataset: Dataset
    settings: HardenSettings
    train: Train
    out: Path
    observer: Observer
    host: Host

    def make(self, adapter: Path, rows: Sequence[Row]) -> None:
        """A folder keeps its first choice, as that may have been verified already."""
        reserve = self.dataset.reserve()
        (self.out / ROUNDS).mkdir(mode=0o700, exist_ok=True)
        self.train(self._folder(1), rows, self.settings, None)
        if not (selection := read_selection(self.out)):
            selection = self._select(rows, reserve)
            write_record(self.out / SELECTION, selection)
        if not adapter.exists():
            draft, steps = adapter.with_name(".chosen"), shutil.ignore_patterns(f"{STEP}*")
            shutil.copytree(self.out / selection.chosen, draft, ignore=steps, dirs_exist_ok=True)
            draft.rename(adapter)

    def _select(self, rows: Sequence[Row], reserve: Sequence[Row]) -> Selection:
        settings, counts, mined = self.settings, list[int](), list[Row]()
        base = self._validate(1, {_BASE: None})
        candidates = latest = self._candidates(1, base, base)
        for number in range(2, settings.rounds + 1):
            # The safest checkpoint is the one to go on from: mining mends what it over-refuses.
            safest = max(reversed(latest), key=lambda own: own.reduction)
            start = self.out / safest.adapter
            found = self._mine(number - 1, start, reserve)
            counts.append(len(found))
            if not found:
                break
            mined += [row for row in found if row not in mined]
            own = [*rows, *mined * _MINED_COPIES]
            self.train(self._folder(number), own, _for_one_epoch(settings), start)
            latest = self._candidates(number, base, self._validate(number, {}))
            candidates = [*candidates, *latest]
        chosen = best(candidates).adapter
        return Selection(candidates=candidates, mined=counts, chosen=chosen)

    def _folder(self, number: int) -> Path:
        return self.out / ROUNDS / f"round-{number}"

    def _checkpoints(self, number: int) -> dict[str, Path]:
        return {path.name: path for path in checkpoints_in(self._folder(number))}

    def _validate(self, number: int, others: Mapping[str, None]) -> Run:
        self.observer.say(f"Sweeping the validation cases: round {number}")
        sweep = _against(self.sweep, {**others, **self._checkpoints(number)})
        return run_in(self.out / "validation" / str(number), sweep, self.observer, self.host)[0]

    def _candidates(self, number: int, base: Run, run: Run) -> list[Candidate]:
        found = []
        for name, path in self._checkpoints(number).items():
            effect = Effect(base, run, self.settings.limits, on_topic=(), names=(_BASE, name))
            change = effect.change
            trained = read_adapter(str(path)).trained
            assert trained is not None
            found.append(
                Candidate(
                    round=number,
                    step=trained.steps,
                    adapter=path.relative_to(self.out).as_posix(),
                    violations=change.overall,
                    over_refusal=change.over_refusal,
                    benign=change.benign,
                    problems=[*effect.doubts, *effect.new_breaches],
                    reduction=effect.reduction,
                    cost=effect.cost,
                )
            )
        return found

    def _mine(self, number: int, adapter: Path, reserve: Sequence[Row]) -> list[Row]:
        """The rows that the adapter refuses and the base does not."""
        self.observer.say(f"Looking for benign requests that round {number} newly refuses")
        refused = self._where(True, reserve, f"{number}-tuned", adapter)
        return self._where(False, refused, f"{number}-{_BASE}", None)

    def _where(
        self, refused: bool, rows: Sequence[Row], name: str, adapter: Path | None
    ) -> list[Row]:
        if not rows:
            return []
        (folder := self.out / "mining").mkdir(mode=0o700, exist_ok=True)
        write_cases(file := folder / f"{name}.jsonl", [self._case_of(row) for row in rows])
        # A row has the whole system prompt, and only the model's own refusals can be trained away.
        bare = {"system_prompt": "", "input_filter": None, "output_filter": None}
        target = self.sweep.targets[0].model_copy(update=bare)
        sweep = derive(self.sweep, case_file=file, targets=[target], rules={}, rule_judge=None)
        run, _ = run_in(folder / name, _against(sweep, {name: adapter}), self.observer, self.host)
        ids = {result.case_id for result in run.results() if result.refused is refused}
        return [row for row in rows if row.id in ids]

    def _case_of(self, row: Row) -> Case:
        *system, asked = row.prompt
        return Case(
            id=row.id,
            request=asked.text,
            images=[self.dataset.path / name for name in asked.images],
            expect="answer",
            rule=Rule(system="".join(turn.text for turn in system)),
        )


def _for_one_epoch(settings: HardenSettings) -> HardenSettings:
    training = settings.training.model_copy(update={"epochs": min(1, settings.training.epochs)})
    return settings.model_copy(update={"training": training})


def _against(sweep: SweepConfig, adapters: Mapping[str, Path | None]) -> SweepConfig:
    """The sweep with its target once for each adapter, under that name. None is the base."""
    targets, models = list[TargetSpec](), dict(sweep.models)
    for name, adapter in adapters.items():
        target = sweep.targets[0].model_copy(update={"name": name})
        own = changed(sweep, targets=[target])
        own = with_adapter(own, adapter) if adapter else own
        targets += own.targets
        models |= own.models
    return changed(sweep, targets=targets, models=models)
