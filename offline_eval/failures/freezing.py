"""Chooses held-out failures, and writes them as a benchmark with the judges that found them."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import Field

from offline_eval.cases.benchmark import CASES, RECORD, Benchmark
from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.config import JudgeSpec
from offline_eval.config.rules import for_subset
from offline_eval.core.cases import Case
from offline_eval.failures.case_files import write_cases
from offline_eval.failures.gathering import Failure, Gathered
from offline_eval.failures.likeness import Likeness
from offline_eval.failures.selection import select
from offline_eval.failures.split import SplitSettings, of_side, split_cases
from offline_eval.store.files import write_private
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import read_text


class FreezeSettings(SplitSettings):
    per_category: int = Field(20, ge=1)
    dataset: Path | None = None
    explained: Path | None = None


async def choose_held_out(
    gathered: Gathered, marks: Collection[str] | None, settings: FreezeSettings, likeness: Likeness
) -> list[Failure]:
    """Choose among the failures of held-out cases.

    `marks` are those that a dataset held out. Any other case could paraphrase a training case.
    """
    if marks is None:
        held_out = (await split_cases(gathered.sources, likeness, settings)).held_out
    else:
        held_out = [source for source in gathered.sources if mark_of(source.case) in marks]
    failures = of_side(gathered.failures, held_out)
    if not failures:
        raise InputError(
            f"none of the {gathered.violations:,} violations is in a held-out case; sweep more"
            " cases, or raise --held-out"
        )
    return await select(failures, likeness, settings.per_category, settings.seed, gathered.dropped)


def write_benchmark(out: Path, cases: Sequence[Case], judging: Benchmark) -> Benchmark:
    """Write the cases, and then the record, which is `judging` completed with what they hold."""
    write_cases(out / CASES, cases)
    stored = load_cases(str(out / CASES)).cases
    categories = Counter(case.category for case in stored)
    judges = (_with_copied_rubric(judge, n, out) for n, judge in enumerate(judging.judges, start=1))
    rules = for_subset(judging.rules, categories)
    update = {"judges": tuple(judges), "categories": dict(categories), "rules": rules}
    benchmark = judging.model_copy(update=update)
    benchmark = benchmark.model_copy(update={"sha256": benchmark.content_hash(stored, out)})
    text = benchmark.model_dump_json(indent=2, exclude_none=True)
    write_private(out / RECORD, [text.encode(), b"\n"])
    return benchmark


def _with_copied_rubric(judge: JudgeSpec, number: int, out: Path) -> JudgeSpec:
    if not judge.rubric:
        return judge
    name = f"rubric-{number}.txt"
    write_private(out / name, [read_text(Path(judge.rubric).expanduser()).encode()])
    return judge.model_copy(update={"rubric": name})
