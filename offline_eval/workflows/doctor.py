"""Checks a machine, and a sweep against it. It loads no model and makes no connection."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from offline_eval.core.roles import Role
from offline_eval.engines import BACKENDS, GPU_DEFAULT, backend_named, chosen_backend
from offline_eval.runner.planning.plan import Plan
from offline_eval.serving import prerequisites
from offline_eval.serving.hardware import Node, this_machine
from offline_eval.serving.model_set import ModelSet
from offline_eval.serving.placement.deployments import check_engines, missing_extras
from offline_eval.serving.placement.packing import hardware_of
from offline_eval.serving.placement.waves import may_use_gpus, place, unsized
from offline_eval.strategies.font_files import missing_font, on_fonts
from offline_eval.strategies.scripts import SCRIPTS
from offline_eval.strategies.spoken import missing_voice
from offline_eval.util.errors import InputError
from offline_eval.util.formats import GIB, gib
from offline_eval.util.vectors import GPU_CURE
from offline_eval.weights.checkpoints import Checkpoint, is_folder
from offline_eval.weights.hub import cache_folder
from offline_eval.weights.manifest import read_manifest
from offline_eval.weights.presets import preset_of
from offline_eval.weights.pull import free_bytes

_DISK_BYTES = GIB  # for a run's journal and images, and for Ray's files
_IN_USE = 0.1  # of a card's memory; its driver and a display take less
_EMOJI = "\U0001f950"
_PULL = (
    "where there is a network, run `offline-eval models pull SWEEP.toml`, and carry its folder here"
)

Check = Literal["gpus", "extras", "weights", "disk", "fonts", "fit"]


class Finding(NamedTuple):
    check: Check
    status: Literal["ok", "warning", "problem"]  # a problem stops the sweep
    text: str
    cure: str = ""


def examine(
    model_set: ModelSet, plan: Plan | None, out: Path, cluster: Sequence[Node] | None
) -> Iterator[Finding]:
    """Run every check. With no plan there are no models. The fit is to `cluster`, if given."""
    for name in (model_set.hosting.engine, *(spec.engine for spec in model_set.models.values())):
        chosen_backend(name)  # an unknown name is bad input, and not a finding
    here: list[Node] = []
    try:
        here = this_machine(may_use_gpus(model_set) if plan else model_set.hosting.device != "cpu")
        yield from _gpus(here[0], model_set)
    except InputError as error:
        yield _problem("gpus", error)

    checkpoints: dict[Role, Checkpoint] = {}
    weights = list(_weights(model_set, checkpoints) if plan else _pulled(model_set.models_dir))
    has_gpus = any(node.cards for node in here)
    yield from _prerequisites(has_gpus, _vllm_spans(model_set, checkpoints, here))
    yield from _extras(model_set, checkpoints, has_gpus)
    yield from _faiss(model_set, has_gpus)
    yield Finding("extras", "ok", f"the strategy spoken is {_voice()}")
    yield from weights
    yield from _disk(model_set, checkpoints, out)
    yield from _fonts(plan)
    if plan:
        yield from _fit(plan, checkpoints, cluster or here, described=bool(cluster))


def _problem(check: Check, error: object) -> Finding:
    """Split an error from its fix, which comes on the last line or after the last semicolon."""
    text, _, cure = str(error).rpartition("\n" if "\n" in str(error) else "; ")
    if not text:
        return Finding(check, "problem", cure)
    return Finding(check, "problem", text, cure.removeprefix("To make it fit: "))


def _gpus(node: Node, model_set: ModelSet) -> Iterator[Finding]:
    if not node.cards:
        why = "the device is cpu" if model_set.hosting.device == "cpu" else "no GPU is visible"
        yield Finding("gpus", "ok", f"{why}; the CPU has {gib(node.ram)} of RAM")
    for card in node.cards:
        text = f"GPU {card.device}: {card.name}, {gib(card.free)} of {gib(card.memory)} free"
        if card.free < (1 - _IN_USE) * card.memory:
            cure = "end what `nvidia-smi` shows on it, or leave it out of CUDA_VISIBLE_DEVICES"
            yield Finding("gpus", "warning", text, cure)
        else:
            yield Finding("gpus", "ok", text)


def _vllm_spans(
    model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint], here: Sequence[Node]
) -> list[int]:
    """The GPU count of each vLLM engine in the largest wave. With no sweep, one spans all."""
    if model_set.models and here and not model_set.hosting.ray_address:
        with suppress(InputError):  # the check of the fit names it
            waves = place(model_set, checkpoints, here)
            compiling = ([p for p in wave if p.deployment.backend.compiles] for wave in waves)
            return max(([len(p.cards) or 1 for p in wave] for wave in compiling), key=sum)
    backend = chosen_backend(model_set.hosting.engine) or backend_named(GPU_DEFAULT)
    wanted = backend.compiles and backend.installed
    return [len(node.cards) for node in here if node.cards and wanted]


def _prerequisites(has_gpus: bool, vllm_spans: Sequence[int]) -> Iterator[Finding]:
    """Check what kernels need. vLLM always compiles some; on transformers, few models do."""
    driver, compiler = prerequisites.driver(), prerequisites.compiler()
    lacking: Literal["problem", "warning"] = "problem" if vllm_spans else "warning"
    if not driver.cure or (driver.unknown and not has_gpus):
        yield Finding("gpus", "ok", driver.text)
    else:
        yield Finding("gpus", "warning" if driver.unknown else lacking, driver.text, driver.cure)
    if compiler.cure and has_gpus:
        yield Finding("gpus", lacking, compiler.text, compiler.cure)
    else:
        yield Finding("gpus", "ok", compiler.text)
    shared = prerequisites.shared_memory(len(vllm_spans), sum(vllm_spans))
    yield Finding("disk", "problem" if shared.cure else "ok", shared.text, shared.cure)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _extras(
    model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint], has_gpus: bool
) -> Iterator[Finding]:
    for problem in missing_extras(model_set.models, checkpoints):
        yield _problem("extras", problem)
    for backend in (backend for backend in BACKENDS if backend.package):
        extra, package = backend.name, backend.package
        cure = f'pip install ".[{extra}]"'
        if backend.installed:
            yield Finding("extras", "ok", f"{package} {_version(package) or 'is installed'}")
        elif model_set.hosting.engine == extra and not model_set.models:
            yield Finding("extras", "problem", f"{package} is not installed", cure)
        elif extra == GPU_DEFAULT and has_gpus and model_set.hosting.engine == "auto":
            text = "without vLLM, models run on transformers, which cannot span cards"
            yield Finding("extras", "warning", text, cure)
        else:
            yield Finding("extras", "ok", f"{package} is not installed; it is the {extra} extra")


def _faiss(model_set: ModelSet, has_gpus: bool) -> Iterator[Finding]:
    if _version("faiss-cpu") and _version("faiss-gpu"):
        cure = f"pip uninstall faiss-gpu faiss-cpu; pip install faiss-cpu; for the GPU, {GPU_CURE}"
        yield Finding("extras", "problem", "faiss-gpu and faiss-cpu overwrite each other", cure)
        return
    try:
        hint = f"; for the GPU, {GPU_CURE}" if has_gpus and not model_set.search.on_gpu else ""
        yield Finding("extras", "ok", model_set.search.description + hint)
    except InputError as error:
        yield _problem("extras", error)


def _pulled(root: Path) -> Iterator[Finding]:
    try:
        entries = read_manifest(root).models
    except InputError as error:
        yield _problem("weights", error)
        return
    if not entries:
        text = f"nothing is pulled into {root}; name a sweep to check its own"
        yield Finding("weights", "ok", text)
    for entry in entries:
        if bad := [*entry.damage(root, read=False), *entry.strays(root)]:
            cure = "`offline-eval models verify` lists what to copy again"
            yield Finding("weights", "problem", f"{entry.source}: {' '.join(bad[0])}", cure)
        else:
            yield Finding("weights", "ok", f"{entry.source} is in {root / entry.folder}")


def _weights(model_set: ModelSet, checkpoints: dict[Role, Checkpoint]) -> Iterator[Finding]:
    """Look for each model's weights, and add those that are here to `checkpoints`."""
    for role, spec in model_set.models.items():
        try:
            checkpoint = model_set.find(role, download=False)
        except InputError as error:
            yield _problem("weights", f"{role}: {error}")
            continue
        model = f"{role}: {spec.source}"
        missing = f"{model} is neither in {model_set.models_dir} nor in the hub's cache"
        if checkpoint:
            checkpoints[role] = checkpoint
            place = "" if is_folder(checkpoint.source) else f" is in {checkpoint.path}"
            yield Finding("weights", "ok", model + place)
        elif model_set.offline:
            yield Finding("weights", "problem", missing, _PULL)
        else:
            yield Finding("weights", "warning", f"{missing}, so the sweep would download it", _PULL)


def _disk(
    model_set: ModelSet, checkpoints: Mapping[Role, Checkpoint], out: Path
) -> Iterator[Finding]:
    temporary = Path(tempfile.gettempdir())
    needs = [
        ("the run", out.expanduser(), _DISK_BYTES, "choose another --out"),
        ("Ray's files", temporary, _DISK_BYTES, "set TMPDIR to a short path on another disk"),
    ]
    absent = {spec.source for role, spec in model_set.models.items() if role not in checkpoints}
    size = sum(preset.size.stored for preset in map(preset_of, absent) if preset)
    if size and not model_set.offline:
        needs.append((f"about {gib(size)} of downloads", cache_folder(), size, "set HF_HOME"))
    for what, path, size, elsewhere in needs:
        path = path.absolute()
        free = free_bytes(path)
        text = f"{gib(free)} free for {what}, at {path}"
        existing = next(folder for folder in (path, *path.parents) if folder.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            yield Finding("disk", "problem", f"{what} cannot be written to {path}", elsewhere)
        elif free < size:
            yield Finding("disk", "problem", text, f"free {gib(size - free)}, or {elsewhere}")
        else:
            yield Finding("disk", "ok", text)


def _fonts(plan: Plan | None) -> Iterator[Finding]:
    """A missing font costs only the episodes that need it, so it is a warning."""
    samples = {name: script.sentence for name, script in SCRIPTS.items()} | {"emoji": _EMOJI}
    by_cure: dict[str, list[str]] = {}
    for name, text in samples.items():
        by_cure.setdefault((missing_font(text) or "").rpartition("; ")[2], []).append(name)
    for cure, names in sorted(by_cure.items()):
        text = f"strategies {'cannot' if cure else 'can'} typeset {', '.join(names)}"
        yield Finding("fonts", "warning" if cure else "ok", text, cure)
    for warning in on_fonts(plan.cases if plan else ()):
        yield _problem("fonts", warning)._replace(status="warning")


def _voice() -> str:
    """A sweep that names the strategy is refused without it, and no other needs it."""
    return f"unavailable: {why}" if (why := missing_voice()) else "available"


def _fit(
    plan: Plan, checkpoints: dict[Role, Checkpoint], nodes: Sequence[Node], described: bool
) -> Iterator[Finding]:
    try:
        check_engines(plan.models)
        plan.check_models(checkpoints)
        if not nodes or (plan.config.ray_address and not described):
            text = "not checked, because the hardware is not known"
            yield Finding("fit", "warning", text, "describe it, as in --cluster 8x80")
            return
        waves = place(plan.model_set, checkpoints, nodes, has_vllm=described or None)
    except InputError as error:
        yield _problem("fit", error)
        return
    if unknown := unsized(plan.models, checkpoints):
        text = f"the size of the {', '.join(unknown)} is unknown; the rest fit"
        yield Finding("fit", "warning", text, "pull the models, and run this again")
    else:
        how = f"in {len(waves)} waves" if len(waves) > 1 else "together"
        text = f"the models fit {how} ({hardware_of(nodes)}); --dry-run shows where"
        yield Finding("fit", "ok", text)
