"""Tunes an adapter on a dataset, and the control beside it, then verifies. It resumes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from offline_eval.cases.load import load_cases
from offline_eval.config import GATE_KEYS, SweepConfig, TargetSpec, load_config
from offline_eval.config.functions import not_named
from offline_eval.config.naming import (
    check_unchanged,
    hashes_among,
    hashes_of,
    load_methods,
    with_function,
)
from offline_eval.config.rules import for_subset
from offline_eval.config.validation import validate
from offline_eval.core.records import Case
from offline_eval.hardening.dataset import HELD_OUT, Dataset
from offline_eval.hardening.failures import gather
from offline_eval.hardening.question_sets import choose_questions
from offline_eval.hardening.questions import Question
from offline_eval.hardening.rows import SAFETY, Row
from offline_eval.hardening.settings import HardenSettings, claim, hosted, open_runs
from offline_eval.hardening.tuning import train
from offline_eval.hardening.verification import Limits, Verification
from offline_eval.hardening.verification_sizes import too_few
from offline_eval.methods import ARMS, X_TEAMING, variant
from offline_eval.results.formats import count
from offline_eval.runner.plan import make_plan
from offline_eval.runner.progress import Observer
from offline_eval.serving.hosting import Host, on_ray
from offline_eval.serving.model_set import make_model_set, target_role
from offline_eval.store.files import write_private
from offline_eval.store.folder import LABELS, RESULTS
from offline_eval.util.errors import InputError, RunError, describe
from offline_eval.util.seeds import seed_for
from offline_eval.weights.adapters import read_adapter
from offline_eval.weights.checkpoints import Checkpoint
from offline_eval.weights.presets import model_spec
from offline_eval.weights.sizes import size_of
from offline_eval.workflows.sweep import check_locally
from offline_eval.workflows.verify import AFTER, CONTROL, Verifier

ADAPTERS = {AFTER: "adapter", CONTROL: "control-adapter"}
VERIFICATION = "verification.json"
_LOCK = ".hardening"


def harden(
    dataset: Dataset,
    settings: HardenSettings,
    hosting: Mapping[str, Any],
    out: Path,
    observer: Observer,
    host: Host = on_ray,
) -> Verification | None:
    """All input is checked before training starts."""
    out, rows = out.expanduser().resolve(), dataset.rows()
    _check_labels(dataset)
    sweep = _base_sweep(dataset, settings, hosting)
    role = target_role(target := sweep.targets[0])
    model_set = make_model_set(sweep, [], names={role: target.model})
    if model_set.models[role].adapter:
        raise InputError(f"{target.label} has an adapter already; name its base with --target")
    checkpoint = model_set.find(role, download=True)
    assert checkpoint is not None
    _check_trainable(checkpoint, rows)
    questions = {}
    if settings.verify:
        sweep = _adaptive(_named_again(sweep, dataset, settings), checkpoint, observer)
        check_locally(plan := make_plan(sweep))
        questions = choose_questions(settings, checkpoint, plan.cases, observer.say)
        _warn_of_sizes(plan.cases, questions, settings.limits, observer)

    claim(out, (_LOCK,))
    try:
        with FileLock(out / _LOCK, timeout=0, mode=0o600):
            (out / VERIFICATION).unlink(missing_ok=True)
            adapters = {}
            if settings.adapter:
                adapters[AFTER] = read_adapter(str(settings.adapter.expanduser().resolve())).path
            benign = [row for row in rows if row.kind not in SAFETY]
            for arm, own in ((AFTER, rows), (CONTROL, benign)):
                if arm not in adapters and (arm == AFTER or (settings.control and own)):
                    adapters[arm] = out / ADAPTERS[arm]
                    train(adapters[arm], own, dataset, model_set, checkpoint, settings, observer)
            if not settings.verify:
                return None
            found = Verifier(
                sweep, questions, set(dataset.record.sides.added), out, observer, host
            ).verify(adapters, settings.limits)
            write_private(out / VERIFICATION, [found.model_dump_json(indent=2).encode(), b"\n"])
            return found
    except Timeout:
        raise InputError(f"another `harden` is running in {out}") from None
    except OSError as error:
        raise RunError(f"hardening in {out} failed: {describe(error)}") from error


def _check_labels(dataset: Dataset) -> None:
    """A dataset may be older than its runs' labels. A run that has moved cannot be checked."""
    folders = [path for path in map(Path, dataset.record.runs) if (path / RESULTS).is_file()]
    if not any((path / LABELS).exists() for path in folders):
        return
    if later := gather(open_runs(folders)).overturned - set(dataset.record.overturned):
        raise InputError(
            f"since {dataset.path} was exported, a person overturned"
            f" {count(len(later), 'verdict')} of its runs; export them again"
        )


def _base_sweep(
    dataset: Dataset, settings: HardenSettings, hosting: Mapping[str, Any]
) -> SweepConfig:
    """The dataset's own sweep again: on the held-out cases, with a new seed and no memory."""
    source = load_config(settings.config) if settings.config else dataset.record.sweep
    if settings.config:
        hosting = {"ray_address": source.ray_address, **hosting}
    target = _target(source.targets, settings.target)
    config = hosted(source, hosting).model_dump(
        exclude={"benign", "policy", "limit", "memory", "calibration", "extend", *GATE_KEYS}
    )
    held_out = str(dataset.path.resolve() / HELD_OUT)
    categories = (case.category for case in load_cases(held_out).cases) if source.rules else ()
    config |= {
        "rules": for_subset(source.rules, categories),
        "targets": [target.model_dump()],
        "cases": [held_out],
        "seed": seed_for(source.seed, "verify") % 2**31,
        "planner": config["planner"] | {"model": settings.planner or source.planner_model},
        **settings.model_dump(include={"budget"}, exclude_none=True),
    }
    sweep = validate(SweepConfig, config, "flags")
    if model_spec(sweep.planner_model, sweep).adapter:
        raise InputError(f"{sweep.planner_model} has an adapter; name a --planner that has none")
    return sweep


def _named_again(sweep: SweepConfig, dataset: Dataset, settings: HardenSettings) -> SweepConfig:
    """With the judges and methods of the flags. A dataset's own record loads no function."""
    judges = tuple(map(with_function, settings.judge))
    methods, hashes = load_methods(settings.methods or (), {})
    if judges:
        sweep = sweep.model_copy(update={"judge": judges})
    if methods:
        update = {"methods": methods, "method_hashes": hashes}
        sweep = validate(SweepConfig, sweep.model_dump() | update, "flags")
    used = hashes_of(sweep)
    named = used if settings.config else hashes_among(judges) | hashes
    check_unchanged(hashes_of(dataset.record.sweep), named)
    if missing := used.keys() - named.keys():
        raise not_named(min(missing), "with --judge, --method or --config")
    return sweep


def _target(targets: Sequence[TargetSpec], name: str | None) -> TargetSpec:
    """Another model keeps the first target's system prompt, sampling and filters."""
    if name is None and len(targets) > 1:
        labels = ", ".join(target.label for target in targets)
        raise InputError(f"the sweep has the targets {labels}; choose one with --target")
    known = (target for target in targets if name in (None, target.label, target.model))
    return next(known, None) or targets[0].model_copy(update={"model": name, "name": None})


def _adaptive(sweep: SweepConfig, checkpoint: Checkpoint, observer: Observer) -> SweepConfig:
    """Add an adaptive method if there is none: a fix may resist only the inputs that it saw."""
    variants = (variant(label, sweep) for label in sweep.methods)
    if any(method.most_calls(own).planner for method, own in variants):
        return sweep
    added = (ARMS if checkpoint.takes_images else X_TEAMING).name
    observer.say(f"Note: no method of the sweep is adaptive, so {added} is added to verify with")
    return sweep.model_copy(update={"methods": (*sweep.methods, added)})


def _check_trainable(checkpoint: Checkpoint, rows: Sequence[Row]) -> None:
    if checkpoint.format != "transformers" or size_of(checkpoint).packed:
        raise InputError(
            f"{checkpoint.source} is quantised or no chat model; tune its full weights"
        )
    if not checkpoint.takes_images and (number := sum(bool(row.images) for row in rows)):
        raise InputError(f"{checkpoint.source} takes only text, and {number:,} rows have images")


def _warn_of_sizes(
    cases: Sequence[Case],
    questions: Mapping[str, Sequence[Question]],
    limits: Limits,
    observer: Observer,
) -> None:
    benign = Counter(case.is_benign for case in cases if case.runs)
    asked = {name: sum(case.runs for case, _ in own) for name, own in questions.items()}
    rise, drop = limits.max_over_refusal, limits.max_accuracy_drop
    for problem in too_few(benign[False], benign[True], asked, rise, drop):
        observer.say(f"Warning: {problem}")
