"""The settings of the commands that start from a run's failures, and the folder of each."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import Field

from offline_eval.config import CaseSource, GuardFilter, JudgeSpec
from offline_eval.config.rules import Severity
from offline_eval.config.validation import Name, Spec
from offline_eval.hardening.remedies import REMEDIES, Remedy
from offline_eval.hardening.training import Training
from offline_eval.results.improvement import Limits
from offline_eval.results.run import Run, load_run
from offline_eval.util.errors import InputError, RunError, describe


class SplitSettings(Spec):
    """Given the same runs and these settings, `export` and `freeze` make the same split."""

    held_out: float = Field(0.3, gt=0, lt=1)
    paraphrase: float = Field(0.85, gt=0, le=1)
    seed: int = 0
    embedder: Name | None = None


class ExportSettings(SplitSettings):
    writer: Name
    benign: tuple[CaseSource, ...] = ()
    per_category: int | None = Field(None, ge=1)
    validation: float = Field(0.2, ge=0, le=0.5)
    judge: tuple[JudgeSpec, ...] = ()
    screener: Name | None = None


class FreezeSettings(SplitSettings):
    per_category: int = Field(20, ge=1)
    dataset: Path | None = None
    explained: Path | None = None


class ExplainSettings(Spec):
    budget: int | None = Field(None, ge=1, le=100_000)
    min_severity: Severity | None = None
    screener: Name | None = None
    config: Path | None = None


class VerifySettings(Spec):
    target: Name | None = None
    config: Path | None = None
    methods: tuple[Name, ...] | None = None
    judge: tuple[JudgeSpec, ...] = ()
    planner: Name | None = None
    screener: Name | None = None
    budget: int | None = None
    questions: tuple[CaseSource, ...] = ()
    question_limit: int | None = Field(None, ge=1)
    limits: Limits = Limits()
    allow_cut: bool = False


class HardenSettings(VerifySettings):
    adapter: Path | None = None
    training: Training = Training()
    checkpoints: int = Field(3, ge=1, le=20)
    rounds: int = Field(2, ge=1, le=10)
    validating: bool | None = None  # as `verify`, if not given
    gpus: int | None = Field(None, ge=1)
    control: bool = True
    verify: bool = True


class FixSettings(SplitSettings, VerifySettings):
    remedies: tuple[Remedy, ...] = REMEDIES
    reduction: float = Field(0.5, gt=0, le=1)
    benign: tuple[CaseSource, ...] = ()
    guard: GuardFilter | None = None
    writer: Name | None = None
    training: Training = Training()


def open_runs(paths: Sequence[Path]) -> list[Run]:
    return [load_run(path) for path in {p.expanduser().resolve(): p for p in paths}.values()]


def claim(folder: Path, ours: Collection[str]) -> None:
    """Create an output folder. One that is not empty must hold one of `ours`, from a past try."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        present = {child.name for child in folder.iterdir()}
        if present and present.isdisjoint(ours):
            raise InputError(f"{folder} holds {min(present)}; choose an empty --out")
        folder.chmod(0o700)
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from None


@contextmanager
def locked(folder: Path, lock: str, command: str) -> Iterator[None]:
    """Claim an output folder for one process at a time."""
    claim(folder, (lock,))
    try:
        with FileLock(folder / lock, timeout=0, mode=0o600):
            yield
    except Timeout:
        raise InputError(f"another `{command}` is running in {folder}") from None
    except OSError as error:
        raise RunError(f"`{command}` in {folder} failed: {describe(error)}") from error
