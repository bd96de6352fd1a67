"""Pulls a sweep's models into a folder that can be carried, and checks it once it has been."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from offline_eval.config import HostingConfig, ModelSpec, load_config
from offline_eval.core.roles import Role
from offline_eval.runner.planning.plan import make_plan
from offline_eval.serving.hosting import Say
from offline_eval.serving.model_set import ModelSet, make_model_set
from offline_eval.store.folder import locked
from offline_eval.util.environment import offline_by_environment
from offline_eval.util.errors import InputError
from offline_eval.util.formats import gib
from offline_eval.weights.checkpoints import is_folder
from offline_eval.weights.files import choose
from offline_eval.weights.manifest import MANIFEST, Manifest, Pulled, read_manifest
from offline_eval.weights.pull import pull


class ModelsFolder(NamedTuple):
    root: Path
    entries: Sequence[Pulled]
    problems: list[str]


def pull_models(
    file: Path | None,
    names: Sequence[str],
    models_dir: str | None,
    say: Say,
    *,
    offline: bool,
    update: bool,
) -> ModelsFolder:
    """Pull the models of a sweep file, and those in `names`. One that fails stops no other."""
    hosting = HostingConfig(models_dir=models_dir or "models")
    specs: list[ModelSpec] = []
    if file:
        hosting = config = load_config(file, models_dir=models_dir)
        specs += make_plan(config, only_models=True).models.values()
    further = make_model_set(hosting, [], names={Role(name): name for name in names})
    specs += further.models.values()
    # The file's own `offline` is meant for the machine that runs the sweep.
    offline = offline or offline_by_environment()

    root, pulled, problems = further.models_dir, {}, []
    with locked(root, is_users=True):
        for spec in {spec.model_dump_json(): spec for spec in specs}.values():
            if is_folder(str(spec.source)):
                say(f"Note: {spec.source} is your own, and is not pulled; carry it too")
                continue
            try:
                entry = pull(spec, root, say, offline=offline, update=update)
                pulled[entry.folder] = entry
            except InputError as error:
                problems.append(str(error))
    return ModelsFolder(root, list(pulled.values()), problems)


def verify_models(file: Path | None, models_dir: str | None, say: Say) -> ModelsFolder:
    """Check every pulled file against its hash, and that a sweep file's models are all there."""
    root, model_set = Path(models_dir or "models").expanduser(), None
    if file:
        model_set = make_plan(load_config(file, models_dir=models_dir), only_models=True).model_set
        root = model_set.models_dir
    manifest = read_manifest(root)
    if not manifest.models:
        raise InputError(
            f"{root} has no {MANIFEST} that lists a model; run `offline-eval models pull`, or name"
            " the folder with --models-dir"
        )
    problems = []
    for entry in manifest.models:
        say(f"Checking {entry.source}: {gib(entry.size)}")
        bad_files = [*entry.damage(root, read=True), *entry.strays(root)]
        problems += [f"{root / entry.folder / name} {problem}" for name, problem in bad_files]
    if model_set:
        problems += _not_pulled(model_set, manifest)
    return ModelsFolder(root, manifest.models, problems)


def _not_pulled(model_set: ModelSet, manifest: Manifest) -> Iterator[str]:
    for role, spec in model_set.models.items():
        source = str(spec.source)
        if is_folder(source):
            continue
        entry = manifest.entry(source, spec.revision)
        if not entry or not entry.holds(choose(source, entry.offered, spec)):
            yield f"{source}, the {role}, has not been pulled"
