"""Splits a run's cases for `fix`, as `export` would, and writes each side as a case file."""

from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import CASES
from offline_eval.cases.digests import digest_of
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import SweepConfig
from offline_eval.core.base import Record
from offline_eval.core.roles import EMBEDDER
from offline_eval.failures.case_files import write_cases
from offline_eval.failures.gathering import gather
from offline_eval.failures.likeness import Likeness
from offline_eval.failures.replays import found_by_search
from offline_eval.failures.split import SplitSettings, apart, cases_of, marks_of, split, with_benign
from offline_eval.fixing.settings import FixSettings
from offline_eval.results.run import Run
from offline_eval.serving.hosting import Host, Say, with_models
from offline_eval.serving.model_set import make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.records import read_record, write_record
from offline_eval.training.benign import benign_pool, judgeable
from offline_eval.training.dataset import HELD_OUT, Sides
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for

TRAINING, RECORD = "training.jsonl", "split.json"
_MOST_ADDED = 100  # benign requests from outside the run, on the training side


class StoredSplit(Record):
    format: int = 1
    made_from: dict[str, Any]
    sides: Sides


def write_sides(
    run: Run, sweep: SweepConfig, settings: FixSettings, out: Path, say: Say, host: Host
) -> Sides:
    """A folder keeps its first split, so that no case can be chosen on and then verified on."""
    found = gather([run])
    pool = benign_pool(settings.benign, settings.seed, len(found.failures), say)
    made_from = {
        "the run's results": found.digests[0][:16],
        "target": sweep.targets[0].label,
        "benign": seed_for(*(digest_of(source.case) for source in pool)),
        **settings.model_dump(mode="json", include=set(SplitSettings.model_fields)),
    }
    if (out / RECORD).exists():
        stored = read_record(out / RECORD, StoredSplit, "the record of a split")
        if changes := list_changes(stored.made_from, made_from):
            raise InputError(f"{out} holds another split; choose another --out:{changes}")
        return stored.sides

    async def work(services: Services) -> None:
        assert services.embedder is not None
        likeness = Likeness(services.embedder, settings.paraphrase)
        own = await split(found.sources, likeness, settings.held_out, settings.seed)
        both = await with_benign(
            own, judgeable(pool, [run], not settings.benign), likeness, settings.held_out
        )
        failures = await apart(found.failures, both, likeness)
        failures = [one for one in failures if one.target == sweep.targets[0].label]
        training = cases_of(both.training[: len(own.training) + _MOST_ADDED])
        write_cases(out / TRAINING, [*training, *found_by_search(failures)])
        write_cases(out / HELD_OUT, cases_of(both.held_out))
        write_cases(out / CASES, cases_of(found.sources))
        sides = Sides(
            training=marks_of(both.training),
            held_out=marks_of(both.held_out),
            added=marks_of(both.held_out[len(own.held_out) :]),
        )
        record = StoredSplit(made_from=made_from, sides=sides)
        write_record(out / RECORD, record)

    say(f"Splitting {len(found.sources):,} cases")
    names = {EMBEDDER: settings.embedder or sweep.embedder}
    with_models(make_model_set(sweep, [], names=names), work, say, host)
    return read_record(out / RECORD, StoredSplit, "the record of a split").sides
