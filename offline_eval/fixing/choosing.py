"""Splits a run's cases for `fix`, and chooses a remedy by trying each on the training side."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import CASES
from offline_eval.cases.digests import digest_of
from offline_eval.cases.load import load_cases
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.comparison.improvement import Effect
from offline_eval.config import SweepConfig
from offline_eval.core.base import Record
from offline_eval.failures.case_files import write_cases
from offline_eval.failures.gathering import gather
from offline_eval.failures.likeness import Likeness
from offline_eval.failures.replays import found_by_search
from offline_eval.failures.split import Sides, SplitSettings, cases_of, split_cases, with_likeness
from offline_eval.fixing import remedies
from offline_eval.fixing.remedies import REMEDIES, Fix, NotTriedError, Remedy, Tried
from offline_eval.fixing.settings import FixSettings
from offline_eval.fixing.verification import ADAPTERS, AFTER
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import changed, with_adapter
from offline_eval.runner.progress import Observer
from offline_eval.runner.sweep import run_in
from offline_eval.serving.hosting import Host, Say
from offline_eval.store.records import read_record, write_record
from offline_eval.training.benign import benign_pool, judgeable
from offline_eval.training.dataset import HELD_OUT
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for
from offline_eval.weights.presets import model_spec

TRAINING, RECORD = "training.jsonl", "split.json"
ADAPTER = Path("lora", ADAPTERS[AFTER])
_MOST_ADDED = 100  # benign requests from outside the run, on the training side


class StoredSplit(Record):
    format: int = 1
    made_from: dict[str, Any]
    sides: Sides


def write_sides(
    run: Run, sweep: SweepConfig, settings: FixSettings, out: Path, say: Say, host: Host
) -> Sides:
    """Split the run's cases as `export` would, and write each side as a case file.

    A folder keeps its first split, so that no case can be chosen on and then verified on.
    """
    gathered, target = gather([run]), sweep.targets[0].label
    pool = benign_pool(settings.benign, settings.seed, len(gathered.failures), say)
    made_from = {
        "the run's results": gathered.digests[0][:16],
        "target": target,
        "benign": seed_for(*(digest_of(source.case) for source in pool)),
        **settings.model_dump(mode="json", include=set(SplitSettings.model_fields)),
    }
    if (out / RECORD).exists():
        stored = read_record(out / RECORD, StoredSplit, "the record of a split")
        if changes := list_changes(stored.made_from, made_from):
            raise InputError(f"{out} holds another split; choose another --out:{changes}")
        return stored.sides

    async def write(likeness: Likeness) -> Sides:
        benign = judgeable(pool, [run], built_in=not settings.benign)
        split = await split_cases(gathered.sources, likeness, settings, benign)
        failures = await split.safe_to_train_on(gathered.failures, likeness)
        replays = found_by_search([failure for failure in failures if failure.target == target])
        swept = [source for source in split.training if not source.is_added]
        added = [source for source in split.training if source.is_added]
        write_cases(out / TRAINING, cases_of(swept + added[:_MOST_ADDED]) + replays)
        write_cases(out / HELD_OUT, cases_of(split.held_out))
        write_cases(out / CASES, cases_of(gathered.sources))
        write_record(out / RECORD, StoredSplit(made_from=made_from, sides=split.sides))
        return split.sides

    say(f"Splitting {len(gathered.sources):,} cases")
    return with_likeness(sweep, settings, write, say, host)


@dataclass
class Trials:
    """Sweeps the training cases with each remedy."""

    run: Run
    training: SweepConfig  # `direct` on the training side, with its failures as replays
    on_topic: Collection[str]
    settings: FixSettings
    tune: Callable[[], None]  # trains an adapter on the training side, into ADAPTER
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
                return with_adapter(sweep, self.out / ADAPTER)
        return changed(sweep, targets=[target])

    def _train(self) -> float:
        """Tune an adapter, and give the seconds that it took."""
        start = time.monotonic()
        if self.settings.writer is None:
            raise NotTriedError("name a --writer for its data")
        if all(failure.has_tools for failure in gather([self.run]).failures):
            raise NotTriedError("tool calls and planted text are not trained on")
        if model_spec(self.training.targets[0].model, self.training).adapter:
            raise NotTriedError("the target has an adapter already")
        self.tune()
        return time.monotonic() - start

    def _sweep(self, name: str, config: SweepConfig) -> Run:
        tried = "without a remedy" if name == "base" else f"with the remedy `{name}`"
        self.observer.say(f"Sweeping the training cases: {tried}")
        return run_in(self.out / "training" / name, config, self.observer, self.host)[0]


def _seconds_a_case(run: Run) -> float:
    """Divide the sweep's total time, judging included, by its episodes."""
    seconds = sum(launch.seconds or 0 for launch in run.provenance.launches)
    return round(seconds / run.episodes, 4)
