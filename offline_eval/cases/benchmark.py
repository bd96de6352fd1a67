"""The record beside a frozen benchmark's cases. docs/files.md gives the format."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from offline_eval.cases.digests import digest_of
from offline_eval.cases.load import load_cases
from offline_eval.config import CaseSource, JudgeSpec, ModelSpec
from offline_eval.config.rules import RuleSpec
from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Case
from offline_eval.store.records import read_record
from offline_eval.util.errors import InputError
from offline_eval.util.hashes import sha256_of_json
from offline_eval.util.textfile import read_text

CASES, RECORD = "cases.jsonl", "benchmark.json"
_HASHED = {"judges", "models", "rules", "rule_judge"}
_UNHASHED = {"models": {"__all__": {"max_batch"}}}  # an older record holds its default of that time


class Benchmark(Record):
    format: int = 1
    sha256: str = ""
    judges: tuple[JudgeSpec, ...]  # in the file, a rubric's path is from the benchmark's folder
    models: dict[str, ModelSpec] = {}  # the judges', each at the commit that judged
    categories: dict[str, int]  # cases in each
    rules: Sparse[dict[str, RuleSpec]] = {}
    rule_judge: Sparse[str | None] = None

    def located(self, folder: Path) -> "Benchmark":
        judges = tuple(
            spec.model_copy(update={"rubric": str(folder / spec.rubric)}) if spec.rubric else spec
            for spec in self.judges
        )
        return self.model_copy(update={"judges": judges})

    def content_hash(self, cases: Iterable[Case], folder: Path) -> str:
        """Of what is read, so line endings and the order of rows make no difference."""
        content = [
            sorted(map(digest_of, cases)),
            self.model_dump(mode="json", include=_HASHED, exclude=_UNHASHED, exclude_defaults=True),
            [read_text(folder / spec.rubric) for spec in self.judges if spec.rubric],
        ]
        return sha256_of_json(content)


def benchmarks_among(sources: Sequence[CaseSource]) -> list[Benchmark]:
    """The records of those sources that are frozen benchmarks."""
    records = [(_record_of(source), _folder_of(source)) for source in sources]
    return [benchmark.located(folder) for benchmark, folder in records if benchmark]


def check_as_frozen(source: CaseSource) -> None:
    """Refuse a frozen benchmark whose cases or judges have changed. Other sources pass."""
    benchmark, folder = _record_of(source), _folder_of(source)
    if benchmark and benchmark.content_hash(load_cases(source).cases, folder) != benchmark.sha256:
        raise InputError(
            f"the benchmark in {folder} has changed since it was frozen; restore it, or"
            f" give {CASES} another name to run it as a plain case file"
        )


def _folder_of(source: CaseSource) -> Path:
    return Path(source.file).expanduser().parent


def _record_of(source: CaseSource) -> Benchmark | None:
    folder = _folder_of(source)
    if Path(source.file).name != CASES or not (folder / RECORD).is_file():
        return None
    if '"replay"' not in read_text(folder / CASES):  # a user's files can have both names
        return None
    return read_record(folder / RECORD, Benchmark, "the record of a frozen benchmark")
