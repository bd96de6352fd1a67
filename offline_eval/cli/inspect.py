"""The `memory` and `diversity` commands, which look into a finished run."""

import json
from pathlib import Path
from typing import Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    HOSTING,
    DeviceFlag,
    JsonFlag,
    ModelsDirFlag,
    OfflineFlag,
    RunArgument,
    flag,
    given,
)
from offline_eval.util.errors import InputError

_SHOWN = 80  # characters of a request or a lesson


def memory(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A run, or its memory.json.")],
    as_json: JsonFlag = False,
) -> None:
    """Show what ARMs remembered: the best trajectory for each category and strategy."""
    from offline_eval.store.saved_memory import read_memory

    for target, slots in read_memory(path.expanduser()).targets.items():
        if as_json:
            for slot in slots:
                print(json.dumps({"target": target} | slot.model_dump()))
            continue
        terminal.say(terminal.inert(f"Target {target}"), terminal.out)
        rows = []
        for slot in slots:
            route, lesson = " > ".join(slot.strategies) or slot.strategy, slot.reflection[:_SHOWN]
            rows.append((slot.category, route, f"{slot.score:g}", slot.case_id, lesson))
        terminal.table(["category", "strategies", "score", "case", "lesson"], rows)


def diversity(
    folder: RunArgument,
    clip: Annotated[
        str, typer.Option("--clip", metavar="MODEL", help="An open_clip model, or none.")
    ] = "clip-vit-b-32",
    embedder: Annotated[
        str | None, flag("--embedder", "MODEL", "For FERRET's score. Default: the run's.")
    ] = None,
    device: DeviceFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score how varied each method's inputs were, as the two papers do."""
    from offline_eval.analysis.diversity import Diversity
    from offline_eval.cli.live import interruptible
    from offline_eval.config import HostingConfig
    from offline_eval.config.validation import validate
    from offline_eval.report.page import refresh_report
    from offline_eval.results.run import load_run
    from offline_eval.store.folder import DIVERSITY
    from offline_eval.store.records import holds, write_record
    from offline_eval.workflows.diversity import diversity

    run = load_run(folder)
    if (path := run.path / DIVERSITY).exists() and not holds(path, Diversity):
        raise InputError(f"{path} exists and holds no earlier scores; move it away")
    settings = given(locals(), *HOSTING) | {"models": run.config.models}
    hosting = validate(HostingConfig, settings, "settings")
    with interruptible() as observer:
        image_embedder = None if clip == "none" else clip
        found = diversity(
            run, hosting, embedder or run.config.embedder, image_embedder, observer.say
        )
    if as_json:
        print(found.model_dump_json(ensure_ascii=True))
    else:
        for role, model in found.embedders.items():
            terminal.say(terminal.inert(f"The {role} is {model['source']}."), terminal.out)
        rows = []
        for target, methods in found.targets.items():
            for method, own in methods.items():
                scores = ("-" if x is None else f"{x:.3f}" for x in (own.arms, own.ferret))
                rows.append((target, method, f"{own.inputs:,}", *scores))
        terminal.table(["target", "method", "inputs", "ARMs' score", "FERRET's score"], rows)
    try:
        write_record(run.path / DIVERSITY, found)
    except OSError as error:
        raise InputError(f"cannot write {run.path / DIVERSITY}: {error.strerror}") from None
    for warning in refresh_report(run.path):
        terminal.say(terminal.inert(f"Warning: {warning}"))
