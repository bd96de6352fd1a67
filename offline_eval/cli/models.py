"""The `models pull` and `models verify` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag, switch
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal
from offline_eval.util.errors import InputError, RunError
from offline_eval.util.formats import count, gib

if TYPE_CHECKING:
    from offline_eval.weights.manifest import Pulled


SweepArgument = Annotated[Path | None, argument("SWEEP.toml", "The sweep that needs the models.")]


def pull(
    file: SweepArgument = None,
    names: Annotated[
        list[str] | None, flag("--model", "MODEL", "A further preset or hub id. Repeatable.")
    ] = None,
    models_dir: flags.ModelsDirFlag = None,
    update: Annotated[
        bool, switch("--update", "Move pulled models to the hub's newest commit.")
    ] = False,
    offline: flags.OfflineFlag = None,
) -> None:
    """Fetch every model that a sweep needs, to carry to a machine with no network."""
    from offline_eval.workflows.models import pull_models

    if file is None and not names:
        raise InputError("name a sweep file, or a model with --model")
    with interruptible("The same command goes on from here."):
        root, entries, problems = pull_models(
            file, names or [], models_dir, terminal.say, offline=bool(offline), update=update
        )
    if entries:
        _show(entries)
    if problems:
        heading = f"{count(len(problems), 'model')} could not be pulled:"
        raise RunError("\n".join([heading, *problems]))
    if entries:
        _show_digest(root)
        terminal.show(f"Carry {root} over, and run `offline-eval models verify` there.")


def verify(file: SweepArgument = None, models_dir: flags.ModelsDirFlag = None) -> None:
    """Check every pulled file against its hash, and that a sweep's models are all there."""
    from offline_eval.workflows.models import verify_models

    if file and file.is_dir() and not models_dir:
        file, models_dir = None, str(file)
    root, entries, problems = verify_models(file, models_dir, terminal.say)
    if problems:
        heading = f"{count(len(problems), 'problem')} in {root}:"
        cure = "Copy these again, or pull again where there is a network, and remove added files."
        raise RunError("\n".join([heading, *problems, cure]))
    _show(entries)
    files = sum(len(entry.files) for entry in entries)
    terminal.show(f"All {count(files, 'file')} match the manifest.")
    _show_digest(root)


def _show_digest(root: Path) -> None:
    from offline_eval.util.hashes import sha256_of
    from offline_eval.weights.manifest import MANIFEST

    terminal.show(f"The manifest's SHA-256 is {sha256_of(root / MANIFEST)}.")


def _show(entries: "Sequence[Pulled]") -> None:
    rows = []
    for entry in entries:
        licence = (entry.licence or "not stated") + (", gated" if entry.gated else "")
        rows.append((entry.source, entry.commit[:12], licence, gib(entry.size)))
    terminal.table(["model", "commit", "licence", "size"], rows)
