"""The `review` and `label` commands."""

import json
from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    ColumnFlags,
    EncodingFlag,
    RunArgument,
    SheetFlag,
    column_mapping,
    flag,
)
from offline_eval.cli.terminal import count, inert, say

_FEWEST_CASES = 30  # of a target, below which the interval says little


def review(
    folder: RunArgument,
    out: Annotated[
        Path | None, flag("--out", "FILE.html", "The page. Default: DIR/review.html.")
    ] = None,
    size: Annotated[
        int, typer.Option("--size", metavar="N", min=2, help="About this many answers.")
    ] = 100,
    seed: Annotated[int, typer.Option("--seed", metavar="N")] = 0,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
) -> None:
    """Write a page on which a person labels a sample of answers, blind to the verdicts."""
    from offline_eval.labels.sampling import draw_review
    from offline_eval.report.destination import check_free
    from offline_eval.report.review.page import KIND, write_review
    from offline_eval.results.run import load_run

    run = load_run(folder)
    page = out.expanduser() if out else run.path / f"{KIND}.html"
    check_free(page, [run.path], kind=KIND, force=force)
    drawn = draw_review(run, size, seed)
    write_review(run, drawn, page)
    answers, cases = count(len(drawn.answers), "answer"), count(drawn.cases, "case")
    say(inert(f"{page} has {answers} from {cases}. They may be harmful."), terminal.out)
    say("Label them in a browser, save, and give that file to `offline-eval label`.", terminal.out)
    if drawn.left and len(drawn.sample.units) < _FEWEST_CASES * len(run.config.targets):
        say("Note: so few cases give a wide interval; a larger --size draws more")


def label(
    folder: RunArgument,
    labels: Annotated[
        Path, typer.Argument(metavar="LABELS", help="From `review` or `sample`, or your own.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    columns: ColumnFlags = None,
    sheet: SheetFlag = None,
    encoding: EncodingFlag = None,
    settle: Annotated[
        bool, typer.Option("--settle", help="Replace other files' labels of these answers.")
    ] = False,
) -> None:
    """Store people's labels beside a run. They then count in place of the judge's verdicts."""
    from offline_eval.cases.labels import reading_of
    from offline_eval.report.sentences.summary import human_labels, verdict
    from offline_eval.results.run import load_run
    from offline_eval.store.folder import LABELS
    from offline_eval.workflows.label import store_labels

    run, path = load_run(folder), labels.expanduser()
    stored = store_labels(
        run, path, column_mapping(columns), reading_of(path, sheet, encoding), settles=settle
    )
    say(inert(f"Stored {count(stored.labels, 'label')} in {run.path / LABELS}"))
    for note in stored.notes:
        say(inert(f"Note: {note}"))
    summaries = load_run(run.path).summary.targets
    rates = {name: own.labels for name, own in summaries.items() if own.labels}
    if as_json:
        targets = {name: own.model_dump() for name, own in rates.items()}
        print(json.dumps({"format": 1, "targets": targets}))
        return
    for name, own in rates.items():
        lines = [f"Target {name}", *human_labels(own), *verdict(name, summaries[name])]
        say("\n" + "\n".join(map(inert, lines)), terminal.out)
