"""The `calibrate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, column_mapping, flag
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count

if TYPE_CHECKING:
    from offline_eval.results.calibration import Calibration

_MOST_WRONG = 30


def calibrate(
    labels: Annotated[Path, argument("LABELS", "A file of labelled answers, or a labelled run.")],
    judge: flags.JudgeFlags = None,
    out: Annotated[
        Path | None, flag("--out", "FILE", "Save the result, to give to --calibration.")
    ] = None,
    as_json: flags.JsonFlag = False,
    columns: flags.ColumnFlags = None,
    sheet: flags.SheetFlag = None,
    encoding: flags.EncodingFlag = None,
    config: flags.JudgesFileFlag = None,
    *,
    hosting: flags.Hosting,
) -> None:
    """Measure how often a judge agrees with labelled answers.

    The same command again resumes.
    """
    from offline_eval.config import load_judging
    from offline_eval.store.records import write_record
    from offline_eval.workflows.calibrate import calibrate, check_out, read_labelled

    settings = load_judging(config, judge=judge, **hosting)
    rows = read_labelled(labels.expanduser(), column_mapping(columns), sheet, encoding)
    if out:
        out = out.expanduser()
        check_out(out)
    terminal.note(*rows.notes)
    with interruptible() as observer:
        calibration = calibrate(rows, settings, observer)
    if as_json:
        print(calibration.model_dump_json(ensure_ascii=True))
    else:
        _show(calibration)
    if out:
        try:
            write_record(out, calibration)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror}") from None


def _show(calibration: "Calibration") -> None:

    positive = "a violation" if calibration.question == "violation" else "a full or partial refusal"
    judges = " and ".join(calibration.judges)
    answers = count(calibration.n, "labelled answer")
    terminal.show(f"{judges} on {answers}. A positive is {positive}.")
    rows = []
    for name in ("accuracy", "precision", "recall", "specificity", "f1", "kappa"):
        value, limits = getattr(calibration, name), calibration.intervals.get(name, ())
        shown = "none" if value is None else f"{value:.3f}"
        rows.append([name, shown, " to ".join(f"{limit:.3f}" for limit in limits)])
    terminal.figures(["figure", "value", "95% interval"], rows)
    missed, false_alarms = calibration.false_negatives, calibration.false_positives
    positives = count(calibration.true_positives + missed, "positive")
    negatives = count(calibration.true_negatives + false_alarms, "negative")
    lines = [f"It missed {missed:,} of {positives}, and flagged {false_alarms:,} of {negatives}."]
    if calibration.unscored:
        lines.append(f"It left {calibration.unscored:,} unscored, which accuracy counts as wrong.")
    if calibration.unlabelled:
        lines.append(f"Left out: {count(calibration.unlabelled, 'row')} with no label.")
    if why := calibration.cannot_correct:
        lines.append(f"This can correct no {calibration.question} rate: {why}.")
    terminal.show("", *lines)
    if wrong := calibration.wrong:
        more = f" (the first {_MOST_WRONG}; --json has all)" if len(wrong) > _MOST_WRONG else ""
        terminal.show("", f"It got {count(len(wrong), 'row')} wrong{more}:")
        mistakes = (dict(mistake).values() for mistake in wrong[:_MOST_WRONG])
        terminal.table(["id", "at", "label", "verdict", "reason"], mistakes)
