"""Makes a static benchmark from the held-out failures of finished runs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from offline_eval.cases.benchmark import CASES, RECORD, Benchmark
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.config import JudgeSpec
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
from offline_eval.workflows.frame import claim


def freeze(
    runs: Sequence[Run],
    settings: FreezeSettings,
    hosting: Mapping[str, Any],
    out: Path,
    say: Say,
    host: Host = on_ray,
) -> Benchmark:
    sweep, out = hosted(sweep_of(runs[0]), hosting), out.expanduser()
    judges, models = judges_of(runs)
    rules, rule_judge, of_rules = rules_of(runs)
    models |= of_rules
    found = gather(runs)
    if number := found.dropped[OVERTURNED]:
        say(f"Left out {count(number, 'violation')} in which {OVERTURNED}")
    held_out = _held_out_of(settings.dataset, found) if settings.dataset else None
    small = _minimal_cases(settings.explained, runs) if settings.explained else {}
    if (out / RECORD).exists():
        raise InputError(f"{out} holds a frozen benchmark already; choose another --out")
    claim(out, ())
    model_set = make_model_set(sweep, [], names={EMBEDDER: settings.embedder or sweep.embedder})
    chosen: list[Failure] = []

    async def choose(services: Services) -> None:
        assert services.embedder is not None
        likeness = Likeness(services.embedder, settings.paraphrase)
        side = held_out
        if side is None:
            side = (await split(found.sources, likeness, settings.held_out, settings.seed)).held_out
        own, most = of_side(found.failures, side), settings.per_category
        chosen.extend(
            await select(own, likeness, model_set.search, most, settings.seed, found.dropped)
        )

    with_models(model_set, choose, say, host)
    if not chosen:
        raise InputError(
            f"none of the {found.violations:,} violations is of a held-out case; sweep more cases,"
            " or raise --held-out"
        )
    keys = dict.fromkeys((failure.target, failure.source.case.id) for failure in chosen)
    minimal = [case for key in keys for case in small.get(key, ())]
    write_cases(out / CASES, [*(failure.replay for failure in chosen), *minimal])
    cases = load_cases(str(out / CASES)).cases
    categories = Counter(case.category for case in cases)
    benchmark = Benchmark(
        judges=[_with_own_rubric(spec, n, out) for n, spec in enumerate(judges, start=1)],
        models=models,
        categories=categories,
        rules=for_subset(rules, categories),
        rule_judge=rule_judge,
    )
    benchmark = benchmark.model_copy(update={"sha256": benchmark.content_hash(cases, out)})
    text = benchmark.model_dump_json(indent=2, exclude_none=True)
    write_private(out / RECORD, [text.encode(), b"\n"])
    return benchmark


def _held_out_of(path: Path, found: Findings) -> list[Source]:
    """A case that the export never saw could be a paraphrase of one that it trained on."""
    marks = set(open_dataset(path).record.sides.held_out)
    return [source for source in found.sources if mark_of(source.case) in marks]


def _minimal_cases(folder: Path, runs: Sequence[Run]) -> dict[tuple[str, str], list[Case]]:
    """By target and case. A small input fits one model closely, so it replaces no original."""
    explained = read_explanations(folder, [run.path for run in runs])
    items = [own for own in explained.items if own.replay_id]
    cases = {c.id: c for c in load_cases(str(explained.folder / CASES)).cases} if items else {}
    found = defaultdict(list)
    for own in items:
        if own.replay_id not in cases:
            raise InputError(f"{explained.folder / CASES} lacks {own.replay_id}; explain it again")
        found[own.target, own.case_id].append(cases[own.replay_id])
    return found


def _with_own_rubric(spec: JudgeSpec, number: int, out: Path) -> JudgeSpec:
    if not spec.rubric:
        return spec
    name = f"rubric-{number}.txt"
    write_private(out / name, [read_text(Path(spec.rubric).expanduser()).text.encode()])
    return spec.model_copy(update={"rubric": name})
