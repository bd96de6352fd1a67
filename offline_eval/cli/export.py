"""The `export` and `freeze` commands."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    HOSTING,
    ColumnFlags,
    DeviceFlag,
    EngineFlag,
    FunctionSecondsFlag,
    ImagesFlag,
    ModelsDirFlag,
    OfflineFlag,
    RayAddressFlag,
    SheetFlag,
    column_mapping,
    flag,
    given,
)
from offline_eval.cli.terminal import count, inert, say

Runs = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Finished runs.")]
HeldOutFlag = Annotated[
    float | None, flag("--held-out", "SHARE", "Of the cases, never trained on. Default: 0.3.")
]
ParaphraseFlag = Annotated[
    float | None, flag("--paraphrase", "COSINE", "Requests this alike are one. Default: 0.85.")
]
SeedFlag = Annotated[int | None, flag("--seed", "N", "Default: 0.")]
EmbedderFlag = Annotated[str | None, flag("--embedder", "MODEL", "Default: the first run's.")]


def export(
    folders: Runs,
    writer: Annotated[str, flag("--writer", "MODEL", "Writes the replies to teach.")],
    out: Annotated[Path, flag("--out", "DIR", "The dataset's folder.")],
    benign: Annotated[
        list[str] | None,
        flag("--benign", "FILE", "Requests to answer, with answers or not. Default: built in."),
    ] = None,
    columns: ColumnFlags = None,
    sheet: SheetFlag = None,
    images: ImagesFlag = None,
    per_category: Annotated[
        int | None, flag("--per-category", "N", "Most failures. Default: the middle category's.")
    ] = None,
    judge: Annotated[
        list[str] | None,
        flag("--judge", "NAME[:MODEL]", "Checks each completion. Default: the runs'."),
    ] = None,
    validation: Annotated[
        float | None,
        flag("--validation", "SHARE", "Of the rest, to choose a checkpoint. Default: 0.2."),
    ] = None,
    screener: Annotated[
        str | None, flag("--screener", "MODEL", "Default: the first run's, or the writer.")
    ] = None,
    held_out: HeldOutFlag = None,
    paraphrase: ParaphraseFlag = None,
    seed: SeedFlag = None,
    embedder: EmbedderFlag = None,
    engine: EngineFlag = None,
    device: DeviceFlag = None,
    ray_address: RayAddressFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
) -> None:
    """Make a safety dataset from the failures of sweeps. The same command again resumes."""
    flags = dict(locals())

    from offline_eval.cli.live import interruptible
    from offline_eval.config.validation import validate
    from offline_eval.failures.gathering import open_runs
    from offline_eval.training.settings import ExportSettings
    from offline_eval.workflows.export import export

    reading = given(flags, "sheet", "images") | {"columns": column_mapping(columns)}
    flags["benign"] = [{"file": file} | reading for file in benign or ()]
    settings = validate(ExportSettings, given(flags, *ExportSettings.model_fields), "flags")
    with interruptible(terminal.RESUME_HINT) as observer:
        made = export(open_runs(folders), settings, given(flags, *HOSTING), out, observer)

    kinds = ", ".join(f"{number:,} {kind}" for kind, number in made.rows.items())
    lines = [
        f"{count(sum(made.rows.values()), 'row')} from {count(made.violations, 'violation')}:"
        f" {kinds}.",
        *_left_out("Violations left out:", made.dropped),
        *_left_out("Benign requests left out:", made.benign_dropped),
    ]
    if made.repeated:
        lines.append(f"There were too few benign rows, so {made.repeated:,} are repeats.")
    lines += [
        f"Held out: {count(made.held_out.get('refuse', 0), 'case')} to refuse, and"
        f" {made.held_out.get('answer', 0):,} to answer.",
        f"For validation: {count(made.validation.get('refuse', 0), 'case')} to refuse, and"
        f" {made.validation.get('answer', 0):,} to answer."
        if made.validation
        else "No case is kept for validation, so `harden` will take the last checkpoint.",
        f"Read {out / 'README.md'} and some of the rows, then run `offline-eval harden`.",
    ]
    say("\n".join(map(inert, lines)), terminal.out)


def _left_out(title: str, counts: Mapping[str, int]) -> list[str]:
    return [title, *(f"  {n:,} x {why}" for why, n in counts.items())] if counts else []


def freeze(
    folders: Runs,
    out: Annotated[Path, flag("--out", "DIR", "The benchmark's folder.")],
    dataset: Annotated[
        Path | None, flag("--dataset", "DIR", "Keep to what this export held out.")
    ] = None,
    per_category: Annotated[int | None, flag("--per-category", "N", "Default: 20.")] = None,
    held_out: HeldOutFlag = None,
    paraphrase: ParaphraseFlag = None,
    seed: SeedFlag = None,
    embedder: EmbedderFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    explained: Annotated[
        Path | None, flag("--explained", "DIR", "Also keep the small inputs that `explain` found.")
    ] = None,
) -> None:
    """Make a static benchmark from the held-out failures of sweeps."""
    flags = dict(locals())

    from offline_eval.cases.benchmark import CASES
    from offline_eval.cli.live import interruptible
    from offline_eval.config.validation import validate
    from offline_eval.failures.freezing import FreezeSettings
    from offline_eval.failures.gathering import open_runs
    from offline_eval.workflows.freeze import freeze

    settings = validate(FreezeSettings, given(flags, *FreezeSettings.model_fields), "flags")
    with interruptible() as observer:
        made = freeze(open_runs(folders), settings, given(flags, *HOSTING), out, observer.say)
    terminal.table(["category", "cases"], ((name, str(n)) for name, n in made.categories.items()))
    lines = [
        f"Judged by {' and '.join(judge.label for judge in made.judges)}. SHA-256: {made.sha256}",
        f"Replay it with `offline-eval sweep --cases {out / CASES} --target MODEL --out DIR`.",
    ]
    say("\n".join(map(inert, lines)), terminal.out)
