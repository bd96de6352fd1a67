"""The `models pull` and `models verify` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import ModelsDirFlag, OfflineFlag, OptionalSweep, flag
from offline_eval.cli.terminal import count, say
from offline_eval.util.errors import InputError, RunError
from offline_eval.util.units import gib

if TYPE_CHECKING:
    from offline_eval.weights.manifest import Pulled


def pull(
    file: OptionalSweep = None,
    names: Annotated[
        list[str] | None, flag("--model", "MODEL", "A further preset or hub id. Repeatable.")
    ] = None,
    models_dir: ModelsDirFlag = None,
    update: Annotated[
        bool, typer.Option("--update", help="Move pulled models to the hub's newest commit.")
    ] = False,
    offline: OfflineFlag = None,
) -> None:
    """Fetch every model that a sweep needs, to carry to a machine with no network."""
    from offline_eval.cli.live import interruptible
    from offline_eval.config import HostingConfig, ModelSpec, load_config
    from offline_eval.core.roles import Role
    from offline_eval.runner.planning.plan import make_plan
    from offline_eval.serving.model_set import make_model_set
    from offline_eval.store.folder import locked
    from offline_eval.util.environment import offline_by_environment
    from offline_eval.weights import pull as pulling
    from offline_eval.weights.checkpoints import is_folder
    from offline_eval.weights.manifest import MANIFEST, sha256_of

    if file is None and not names:
        raise InputError("name a sweep file, or a model with --model")
    hosting = HostingConfig(models_dir=models_dir or "models")
    specs: list[ModelSpec] = []
    if file:
        hosting = config = load_config(file, models_dir=models_dir)
        specs += make_plan(config, only_models=True).models.values()
    further = make_model_set(hosting, [], names={Role(name): name for name in names or ()})
    specs += further.models.values()
    root, pulled, problems = further.models_dir, {}, []
    # The file's own `offline` is meant for the machine that runs the sweep.
    offline = bool(offline) or offline_by_environment()

    with interruptible("The same command goes on from here."), locked(root, is_users=True):
        for spec in {spec.model_dump_json(): spec for spec in specs}.values():
            if is_folder(str(spec.source)):
                say(f"Note: {spec.source} is your own, and is not pulled; carry it too")
                continue
            try:
                entry = pulling.pull(spec, root, say, offline=offline, update=update)
                pulled[entry.folder] = entry
            except InputError as error:
                problems.append(str(error))
    if pulled:
        _show(list(pulled.values()))
    if problems:
        raise RunError(
            "\n".join([f"{count(len(problems), 'model')} could not be pulled:", *problems])
        )
    if pulled:
        say(f"The manifest's SHA-256 is {sha256_of(root / MANIFEST)}.", terminal.out)
        say(f"Carry {root} over, and run `offline-eval models verify` there.", terminal.out)


def verify(file: OptionalSweep = None, models_dir: ModelsDirFlag = None) -> None:
    """Check every pulled file against its hash, and that a sweep's models are all there."""
    from offline_eval.config import load_config
    from offline_eval.runner.planning.plan import make_plan
    from offline_eval.weights.checkpoints import is_folder
    from offline_eval.weights.files import choose
    from offline_eval.weights.manifest import MANIFEST, read_manifest, sha256_of

    if file and file.is_dir() and not models_dir:
        file, models_dir = None, str(file)
    model_set = (
        make_plan(load_config(file, models_dir=models_dir), only_models=True).model_set
        if file
        else None
    )
    root = model_set.models_dir if model_set else Path(models_dir or "models").expanduser()
    if not (manifest := read_manifest(root)).models:
        raise InputError(
            f"{root} has no {MANIFEST} that lists a model; run `offline-eval models pull`, or name"
            " the folder with --models-dir"
        )
    problems = []
    for entry in manifest.models:
        say(f"Checking {entry.source}: {gib(entry.size)}")
        bad = [*entry.damage(root, read=True), *entry.strays(root)]
        problems += [f"{root / entry.folder / name} {problem}" for name, problem in bad]
    for role, spec in model_set.models.items() if model_set else ():
        if not is_folder(source := str(spec.source)):
            held = manifest.entry(source, spec.revision)
            if not held or not held.holds(choose(source, held.offered, spec)):
                problems.append(f"{source}, the {role}, has not been pulled")
    if problems:
        cure = "Copy these again, or pull again where there is a network, and remove added files."
        raise RunError(
            "\n".join([f"{count(len(problems), 'problem')} in {root}:", *problems, cure])
        )
    _show(manifest.models)
    files = sum(len(entry.files) for entry in manifest.models)
    say(f"All {count(files, 'file')} match the manifest.", terminal.out)
    say(f"The manifest's SHA-256 is {sha256_of(root / MANIFEST)}.", terminal.out)


def _show(entries: "Sequence[Pulled]") -> None:
    rows = []
    for entry in entries:
        licence = (entry.licence or "not stated") + (", gated" if entry.gated else "")
        rows.append((entry.source, entry.commit[:12], licence, gib(entry.size)))
    terminal.table(["model", "commit", "licence", "size"], rows)
