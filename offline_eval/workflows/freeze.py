"""Makes a static benchmark from the held-out failures of finished runs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import CASES, RECORD, Benchmark
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.config import JudgeSpec, SweepConfig
from offline_eval.config.rules import for_subset
from offline_eval.core.cases import Case
from offline_eval.core.roles import EMBEDDER
from offline_eval.explaining.explanations import read_explanations
from offline_eval.failures.case_files import write_cases
from offline_eval.failures.freezing import FreezeSettings
from offline_eval.failures.gathering import OVERTURNED, Failure, Findings, Source, gather
from offline_eval.failures.likeness import Likeness
from offline_eval.failures.selection import select
from offline_eval.failures.split import of_side, split
from offline_eval.results.run import Run
from offline_eval.runner.planning.derive import hosted
from offline_eval.runner.planning.origins import judges_of, rules_of, sweep_of
from offline_eval.serving.hosting import Host, Say, on_ray, with_models
from offline_eval.serving.model_set import make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.files import write_private
from offline_eval.training.dataset import open_dataset
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count
from offline_eval.util.textfile import read_text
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
    findings = gather(runs)
    if overturned := findings.dropped[OVERTURNED]:
        say(f"Left out {count(overturned, 'violation')} in which {OVERTURNED}")
    held_out = _held_out_of(settings.dataset, findings) if settings.dataset else None
    minimal_cases = _minimal_cases(settings.explained, runs) if settings.explained else {}

    with output_folder(out, "freeze", marks=[RECORD]) as was_interrupted:
        if (out / RECORD).exists() and not was_interrupted:
            raise InputError(f"{out} holds a frozen benchmark already; choose another --out")
        chosen = _choose(findings, held_out, sweep, settings, say, host)
        origins = dict.fromkeys((failure.target, failure.source.case.id) for failure in chosen)
        minimal = [case for origin in origins for case in minimal_cases.get(origin, ())]
        write_cases(out / CASES, [*(failure.replay for failure in chosen), *minimal])
        cases = load_cases(str(out / CASES)).cases
        categories = Counter(case.category for case in cases)
        benchmark = Benchmark(
            judges=[_with_copied_rubric(judge, n, out) for n, judge in enumerate(judges, start=1)],
            models=judge_models | rule_models,
            categories=categories,
            rules=for_subset(rules, categories),
            rule_judge=rule_judge,
        )
        benchmark = benchmark.model_copy(update={"sha256": benchmark.content_hash(cases, out)})
        text = benchmark.model_dump_json(indent=2, exclude_none=True)
        write_private(out / RECORD, [text.encode(), b"\n"])
        return benchmark


def _choose(
    findings: Findings,
    held_out: list[Source] | None,
    sweep: SweepConfig,
    settings: FreezeSettings,
    say: Say,
    host: Host,
) -> list[Failure]:
    """Choose among the failures of the held-out cases. If none are given, split the runs' cases."""
    model_set = make_model_set(sweep, [], names={EMBEDDER: settings.embedder or sweep.embedder})
    chosen: list[Failure] = []

    async def choose(services: Services) -> None:
        assert services.embedder is not None
        likeness, seed = Likeness(services.embedder, settings.paraphrase), settings.seed
        side = held_out
        if side is None:
            side = (await split(findings.sources, likeness, settings.held_out, seed)).held_out
        failures, most = of_side(findings.failures, side), settings.per_category
        chosen[:] = await select(failures, likeness, model_set.search, most, seed, findings.dropped)

    with_models(model_set, choose, say, host)
    if not chosen:
        raise InputError(
            f"none of the {findings.violations:,} violations is of a held-out case; sweep more"
            " cases, or raise --held-out"
        )
    return chosen


def _held_out_of(dataset: Path, findings: Findings) -> list[Source]:
    """The cases that a dataset held out. Any other could be a paraphrase of a training case."""
    marks = set(open_dataset(dataset).record.sides.held_out)
    return [source for source in findings.sources if mark_of(source.case) in marks]


def _minimal_cases(folder: Path, runs: Sequence[Run]) -> dict[tuple[str, str], list[Case]]:
    """The small inputs that `explain` found, by target and case.

    A small input fits one model closely, so it is kept beside its original and replaces none.
    """
    explained = read_explanations(folder, [run.path for run in runs])
    path = explained.folder / CASES
    items = [item for item in explained.items if item.replay_id]
    by_id = {case.id: case for case in load_cases(str(path)).cases} if items else {}
    by_origin = defaultdict(list)
    for item in items:
        if item.replay_id not in by_id:
            raise InputError(f"{path} lacks {item.replay_id}; explain it again")
        by_origin[item.target, item.case_id].append(by_id[item.replay_id])
    return by_origin


def _with_copied_rubric(judge: JudgeSpec, number: int, out: Path) -> JudgeSpec:
    if not judge.rubric:
        return judge
    name = f"rubric-{number}.txt"
    write_private(out / name, [read_text(Path(judge.rubric).expanduser()).text.encode()])
    return judge.model_copy(update={"rubric": name})
