"""Makes a static benchmark from the held-out failures of finished runs."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import RECORD, Benchmark
from offline_eval.explaining.explanations import read_explanations
from offline_eval.failures.freezing import FreezeSettings, choose_held_out, write_benchmark
from offline_eval.failures.gathering import OVERTURNED, gather
from offline_eval.failures.split import with_likeness
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import hosted, judges_of, rules_of, sweep_of
from offline_eval.serving.hosting import Host, Say, on_ray
from offline_eval.training.dataset import open_dataset
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count
from offline_eval.workflows.frame import output_folder


def freeze(
    runs: Sequence[Run],
    settings: FreezeSettings,
    hosting: Mapping[str, Any],
    out: Path,
    say: Say,
    host: Host = on_ray,
) -> Benchmark:
    """Write some of the held-out failures as cases to replay, with the judges that found them."""
    out = out.expanduser()
    sweep = hosted(sweep_of(runs[0]), hosting)
    judges, judge_models = judges_of(runs)
    rules, rule_judge, rule_models = rules_of(runs)
    models = judge_models | rule_models
    judging = Benchmark(
        judges=judges, models=models, categories={}, rules=rules, rule_judge=rule_judge
    )
    gathered = gather(runs)
    if overturned := gathered.dropped[OVERTURNED]:
        say(f"Left out {count(overturned, 'violation')} in which {OVERTURNED}")
    marks = set(open_dataset(settings.dataset).record.sides.held_out) if settings.dataset else None
    minimal = {}
    if settings.explained:
        minimal = read_explanations(settings.explained, [run.path for run in runs]).minimal_cases()

    with output_folder(out, "freeze", marks=[RECORD]) as was_interrupted:
        if (out / RECORD).exists() and not was_interrupted:
            raise InputError(f"{out} holds a frozen benchmark already; choose another --out")
        choose = partial(choose_held_out, gathered, marks, settings)
        chosen = with_likeness(sweep, settings, choose, say, host)
        cases = [failure.replay for failure in chosen]
        # A small input fits one model closely, so it is kept beside its original.
        for origin in dict.fromkeys((failure.target, failure.source.case.id) for failure in chosen):
            cases += minimal.get(origin, ())
        return write_benchmark(out, cases, judging)
