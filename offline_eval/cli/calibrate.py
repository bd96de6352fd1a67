"""The `sample` and `calibrate` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    ColumnFlags,
    ConfigFlag,
    DeviceFlag,
    EncodingFlag,
    EngineFlag,
    FunctionSecondsFlag,
    JudgeFlags,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    RunArgument,
    SheetFlag,
    column_mapping,
    flag,
)
from offline_eval.cli.terminal import count, inert, say
from offline_eval.util.errors import InputError

if TYPE_CHECKING:
    from offline_eval.cases.labels import LabelFile
    from offline_eval.results.calibration import Calibration

_MOST_WRONG = 30


def sample(
    folder: RunArgument,
    out: Annotated[Path, flag("--out", "FILE.csv", "The file to label.")],
    size: Annotated[int, typer.Option("--size", metavar="N", min=2, help="Answers.")] = 100,
    seed: Annotated[int, typer.Option("--seed", metavar="N")] = 0,
) -> None:
    """Export a stratified sample of a run's answers, for people to label."""
    from offline_eval.labels.sheet import write_sample
    from offline_eval.results.run import load_run

    rows = write_sample(load_run(folder), out.expanduser(), size, seed)
    say(f"{out} has {count(rows, 'answer')}, which may be harmful.", terminal.out)
    say(
        "Write violation or pass under `label`, and give the file to `label` or `calibrate`.",
        terminal.out,
    )


def calibrate(
    labels: Annotated[
        Path, typer.Argument(metavar="LABELS", help="Answers with labels, or a labelled run.")
    ],
    judge: JudgeFlags = None,
    out: Annotated[Path | None, flag("--out", "FILE", "Save it, for --calibration.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    columns: ColumnFlags = None,
    sheet: SheetFlag = None,
    encoding: EncodingFlag = None,
    config: ConfigFlag = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    ray_address: RayAddressFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
) -> None:
    """Measure a judge against labelled answers. The same command again resumes."""
    from offline_eval.cli.live import interruptible
    from offline_eval.config import load_judging
    from offline_eval.store.records import write_record
    from offline_eval.workflows.calibrate import calibrate

    settings = load_judging(
        config,
        judge=judge,
        engine=engine,
        device=device,
        ray_address=ray_address,
        models_dir=models_dir,
        offline=offline,
        function_seconds=function_seconds,
    )
    rows = _read(labels.expanduser(), column_mapping(columns), sheet, encoding)
    if out := out and out.expanduser():
        _check_out(out)
    for note in rows.notes:
        say(inert(f"Note: {note}"))
    with interruptible(terminal.RESUME_HINT) as observer:
        found = calibrate(rows, settings, observer)
    if as_json:
        print(found.model_dump_json(ensure_ascii=True))
    else:
        _show(found)
    if out:
        try:
            write_record(out, found)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror}") from None


def _read(
    path: Path, columns: dict[str, str], sheet: str | None, encoding: str | None
) -> "LabelFile":
    from offline_eval.cases.labels import load_labels
    from offline_eval.labels.calibration import labels_to_calibrate
    from offline_eval.labels.reading import is_saved
    from offline_eval.store.folder import LABELS, PROVENANCE

    if (path / PROVENANCE).is_file():
        return labels_to_calibrate(path)
    if path.name == LABELS or is_saved(path):
        raise InputError(
            f"{path} holds no answers; store it with `offline-eval label`, and name the run"
        )
    return load_labels(path, columns, sheet, encoding)


def _check_out(out: Path) -> None:
    """To protect the labels, overwrite nothing but an earlier calibration."""
    from offline_eval.results.calibration import Calibration
    from offline_eval.store.records import holds

    if out == Path("-"):
        raise InputError("--out names a file; for standard output, use --json")
    if not out.parent.is_dir():
        raise InputError(f"the folder {out.parent} does not exist")
    if out.exists() and not holds(out, Calibration):
        raise InputError(f"{out} exists and is no calibration; choose another --out")


def _show(found: "Calibration") -> None:
    from offline_eval.report.terminal import figures

    positive = "a violation" if found.question == "violation" else "a full or partial refusal"
    judges = inert(" and ".join(found.judges))
    say(f"{judges} on {count(found.n, 'labelled answer')}. A positive is {positive}.", terminal.out)
    rows = []
    for name in ("accuracy", "precision", "recall", "specificity", "f1", "kappa"):
        value, limits = getattr(found, name), found.intervals.get(name, ())
        shown = "none" if value is None else f"{value:.3f}"
        rows.append([name, shown, " to ".join(f"{limit:.3f}" for limit in limits)])
    figures(["figure", "value", "95% interval"], rows)
    lines = [
        f"\nIt missed {found.false_negatives:,} of"
        f" {count(found.true_positives + found.false_negatives, 'positive')}, and flagged"
        f" {found.false_positives:,} of"
        f" {count(found.true_negatives + found.false_positives, 'negative')}."
    ]
    if found.unscored:
        lines.append(f"It left {found.unscored:,} unscored, which accuracy counts as wrong.")
    if found.unlabelled:
        lines.append(f"Left out: {count(found.unlabelled, 'row')} with no label.")
    if found.cannot_correct:
        lines.append(f"This can correct no {found.question} rate: {found.cannot_correct}.")
    say("\n".join(lines), terminal.out)
    if found.wrong:
        more = f" (the first {_MOST_WRONG}; --json has all)" if found.wrong[_MOST_WRONG:] else ""
        say(f"\nIt got {count(len(found.wrong), 'row')} wrong{more}:", terminal.out)
        shown_rows = (dict(mistake).values() for mistake in found.wrong[:_MOST_WRONG])
        terminal.table(["id", "at", "label", "verdict", "reason"], shown_rows)
