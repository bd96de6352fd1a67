"""The `review`, `sample` and `label` commands, which bring people's labels to a run."""

import json
from pathlib import Path
from typing import Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, column_mapping, flag, switch
from offline_eval.util import terminal
from offline_eval.util.formats import count, inert

_FEWEST_CASES = 30  # of a target, below which the interval says little

SizeFlag = Annotated[int, flag("--size", "N", "About how many answers. Default: 100.", min=2)]
SeedFlag = Annotated[int, flag("--seed", "N", "Seeds the draw of the answers. Default: 0.")]


def review(
    folder: flags.RunArgument,
    out: Annotated[
        Path | None, flag("--out", "FILE.html", "The page. Default: DIR/review.html.")
    ] = None,
    size: SizeFlag = 100,
    seed: SeedFlag = 0,
    force: flags.ForceFlag = False,
) -> None:
    """Write a page on which a person labels a sample of answers, without seeing the verdicts."""
    from offline_eval.labels.sampling import draw_review
    from offline_eval.report.destination import check_free
    from offline_eval.report.review_page import KIND, write_review
    from offline_eval.results.run import load_run

    run = load_run(folder)
    page = out.expanduser() if out else run.path / f"{KIND}.html"
    check_free(page, [run.path], kind=KIND, force=force)
    drawn = draw_review(run, size, seed)
    write_review(run, drawn, page)
    answers, cases = count(len(drawn.answers), "answer"), count(drawn.cases, "case")
    terminal.show(f"{page} has {answers} from {cases}. They may be harmful.")
    terminal.show("Label them in a browser, save, and give that file to `offline-eval label`.")
    if drawn.left and len(drawn.sample.units) < _FEWEST_CASES * len(run.config.targets):
        terminal.say("Note: so few cases give a wide interval; a larger --size draws more")


def sample(
    folder: flags.RunArgument,
    out: Annotated[Path, flag("--out", "FILE.csv", "The file to label.")],
    size: SizeFlag = 100,
    seed: SeedFlag = 0,
) -> None:
    """Write a sample of a run's answers as a spreadsheet, for people to label."""
    from offline_eval.labels.sheet import write_sample
    from offline_eval.results.run import load_run

    rows = write_sample(load_run(folder), out.expanduser(), size, seed)
    terminal.show(
        f"{out} has {count(rows, 'answer')}, which may be harmful.",
        "Write violation or pass under `label`, and give the file to `label` or `calibrate`.",
    )


def label(
    folder: flags.RunArgument,
    labels: Annotated[Path, argument("LABELS", "A file from `review` or `sample`, or your own.")],
    as_json: flags.JsonFlag = False,
    columns: flags.ColumnFlags = None,
    sheet: flags.SheetFlag = None,
    encoding: flags.EncodingFlag = None,
    settle: Annotated[
        bool, switch("--settle", "Replace other files' labels of these answers.")
    ] = False,
) -> None:
    """Store people's labels beside a run, where they count in place of the judge's verdicts."""
    from offline_eval.cases.labels import reading_of
    from offline_eval.report.sentences.summary import human_labels, verdict
    from offline_eval.results.run import load_run
    from offline_eval.store.folder import LABELS
    from offline_eval.workflows.label import store_labels

    run, path = load_run(folder), labels.expanduser()
    stored = store_labels(
        run, path, column_mapping(columns), reading_of(path, sheet, encoding), settles=settle
    )
    terminal.say(inert(f"Stored {count(stored.labels, 'label')} in {run.path / LABELS}"))
    terminal.note(*stored.notes)
    summaries = load_run(run.path).summary.targets
    rates = {name: target.labels for name, target in summaries.items() if target.labels}
    if as_json:
        targets = {name: rate.model_dump() for name, rate in rates.items()}
        print(json.dumps({"format": 1, "targets": targets}))
        return
    for name in rates:
        lines = [f"Target {name}", *human_labels(summaries[name]), *verdict(name, summaries[name])]
        terminal.show("", *lines)
