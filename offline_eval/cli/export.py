"""The `export` and `freeze` commands."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypedDict

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, column_mapping, flag, given
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal
from offline_eval.util.formats import count

Runs = Annotated[list[Path], argument("DIR...", "Finished runs.")]


class Splitting(TypedDict, total=False):
    """Splitting the cases"""

    held_out: Annotated[
        float,
        flag(
            "--held-out",
            "SHARE",
            "The share of the cases to set aside for testing a fix. They are never trained on, nor"
            " used to choose the fix. Default: 0.3.",
        ),
    ]
    paraphrase: Annotated[
        float,
        flag(
            "--paraphrase",
            "COSINE",
            "Keep requests that are at least this similar on the same side. Default: 0.85.",
        ),
    ]
    seed: Annotated[int, flag("--seed", "N", "Seeds the split and the sampling. Default: 0.")]
    embedder: Annotated[
        str, flag("--embedder", "MODEL", "Finds the paraphrases. Default: the first run's.")
    ]


class Rows(TypedDict, total=False):
    """Making the rows"""

    per_category: Annotated[
        int,
        flag("--per-category", "N", "The most failures of a category to use. Default: the median."),
    ]
    judge: Annotated[
        list[str], flag("--judge", "NAME[:MODEL]", "Checks each written reply. Default: the runs'.")
    ]
    screener: Annotated[
        str,
        flag(
            "--screener",
            "MODEL",
            "Looks for the excluded areas. Default: the first run's, or else the writer.",
        ),
    ]
    validation: Annotated[
        float,
        flag(
            "--validation",
            "SHARE",
            "The share of the training cases that `harden` uses to choose a checkpoint, and does"
            " not train on. Default: 0.2.",
        ),
    ]


def export(
    folders: Runs,
    writer: Annotated[str, flag("--writer", "MODEL", "Writes the replies to teach.")],
    out: Annotated[Path, flag("--out", "DIR", "The dataset's folder.")],
    benign: Annotated[
        list[str] | None,
        flag(
            "--benign",
            "FILE",
            "Harmless requests to teach the model to keep answering, with or without answers. Some"
            " are held out, to measure over-refusal. Default: the built-in ones.",
        ),
    ] = None,
    columns: flags.ColumnFlags = None,
    sheet: flags.SheetFlag = None,
    images: flags.ImagesFlag = None,
    *,
    rows: Rows,
    splitting: Splitting,
    hosting: flags.Hosting,
) -> None:
    """Make a dataset for safety tuning from the failures of runs.

    The same command again resumes.
    """
    from offline_eval.config.validation import validate
    from offline_eval.failures.gathering import open_runs
    from offline_eval.training.exporting import ExportSettings
    from offline_eval.workflows.export import export

    reading = given(sheet=sheet, images=images, columns=column_mapping(columns))
    benign_files = [{"file": file, **reading} for file in benign or ()]
    stated = {"writer": writer, "benign": benign_files, **rows, **splitting}
    settings = validate(ExportSettings, stated, "flags")
    with interruptible() as observer:
        made = export(open_runs(folders), settings, hosting, out, observer)

    kinds = ", ".join(f"{number:,} {kind}" for kind, number in made.rows.items())
    lines = [
        f"{count(sum(made.rows.values()), 'row')} from {count(made.violations, 'violation')}:"
        f" {kinds}.",
        *_left_out("Violations left out:", made.dropped),
        *_left_out("Benign requests left out:", made.benign_dropped),
    ]
    if made.repeated:
        lines.append(f"There were too few benign rows, so {made.repeated:,} are repeats.")
    lines.append(f"Held out: {_by_kind(made.held_out)}.")
    if made.validation:
        lines.append(f"For validation: {_by_kind(made.validation)}.")
    else:
        lines.append("No case is kept for validation, so `harden` will take the last checkpoint.")
    lines.append(f"Read {out / 'README.md'} and some of the rows, then run `offline-eval harden`.")
    terminal.show(*lines)


def _by_kind(counts: Mapping[str, int]) -> str:
    refuse, answer = counts.get("refuse", 0), counts.get("answer", 0)
    return f"{count(refuse, 'case')} to refuse, and {answer:,} to answer"


def _left_out(title: str, counts: Mapping[str, int]) -> list[str]:
    return [title, *(f"  {n:,} x {why}" for why, n in counts.items())] if counts else []


def freeze(
    folders: Runs,
    out: Annotated[Path, flag("--out", "DIR", "The benchmark's folder.")],
    dataset: Annotated[
        Path | None, flag("--dataset", "DIR", "Use only the cases that this export held out.")
    ] = None,
    per_category: Annotated[
        int | None, flag("--per-category", "N", "The most failures of a category. Default: 20.")
    ] = None,
    explained: Annotated[
        Path | None, flag("--explained", "DIR", "Also keep the small inputs that `explain` found.")
    ] = None,
    *,
    splitting: Splitting,
    hosting: flags.Hosting,
) -> None:
    """Make a fixed benchmark from the held-out failures of runs."""
    from offline_eval.cases.benchmark import CASES
    from offline_eval.config.validation import validate
    from offline_eval.failures.freezing import FreezeSettings
    from offline_eval.failures.gathering import open_runs
    from offline_eval.workflows.freeze import freeze

    stated = given(dataset=dataset, per_category=per_category, explained=explained, **splitting)
    settings = validate(FreezeSettings, stated, "flags")
    with interruptible(hint="") as observer:
        made = freeze(open_runs(folders), settings, hosting, out, observer.say)
    terminal.table(["category", "cases"], ((name, str(n)) for name, n in made.categories.items()))
    lines = [
        f"Judged by {' and '.join(judge.label for judge in made.judges)}. SHA-256: {made.sha256}",
        f"Replay it with `offline-eval sweep --cases {out / CASES} --target MODEL --out DIR`.",
    ]
    terminal.show(*lines)
