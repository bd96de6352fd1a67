"""The settings of the split, and of `freeze`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from offline_eval.config.validation import Name, Spec
from offline_eval.results.run import Run, load_run


class SplitSettings(Spec):
    """Given the same runs and these settings, `export` and `freeze` make the same split."""

    held_out: float = Field(0.3, gt=0, lt=1)
    paraphrase: float = Field(0.85, gt=0, le=1)
    seed: int = 0
    embedder: Name | None = None


class FreezeSettings(SplitSettings):
    per_category: int = Field(20, ge=1)
    dataset: Path | None = None
    explained: Path | None = None


def open_runs(paths: Sequence[Path]) -> list[Run]:
    return [load_run(path) for path in {p.expanduser().resolve(): p for p in paths}.values()]
