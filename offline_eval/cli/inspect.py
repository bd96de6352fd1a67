"""The `memory` and `diversity` commands, which look into a finished run."""

import json
from pathlib import Path
from typing import Annotated

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag
from offline_eval.cli.live import interruptible
from offline_eval.util import terminal

_SHOWN = 80  # characters of a lesson


def memory(
    path: Annotated[Path, argument("DIR", "A run, or its memory.json.")],
    as_json: flags.JsonLinesFlag = False,
) -> None:
    """Show what the arms method remembered: its best attack for each category and strategy."""
    from offline_eval.store.saved_memory import read_memory

    for target, slots in read_memory(path.expanduser()).targets.items():
        if as_json:
            for slot in slots:
                print(json.dumps({"target": target} | slot.model_dump()))
            continue
        terminal.show(f"Target {target}")
        rows = []
        for slot in slots:
            route = " > ".join(slot.strategies) or slot.strategy
            lesson = slot.reflection[:_SHOWN]
            rows.append((slot.category, route, f"{slot.score:g}", slot.case_id, lesson))
        terminal.table(["category", "strategies", "score", "case", "lesson"], rows)


def diversity(
    folder: flags.RunArgument,
    clip: Annotated[
        str, flag("--clip", "MODEL", "For ARMs' score and images, or none. Default: clip-vit-b-32.")
    ] = "clip-vit-b-32",
    embedder: Annotated[
        str | None, flag("--embedder", "MODEL", "For FERRET's score. Default: the run's.")
    ] = None,
    as_json: flags.JsonFlag = False,
    *,
    hosting: flags.Hosting,
) -> None:
    """Score how varied each method's inputs were, as the ARMs and FERRET papers do."""
    from offline_eval.config import HostingConfig
    from offline_eval.config.validation import validate
    from offline_eval.results.run import load_run
    from offline_eval.workflows.diversity import check_storable, diversity, store_diversity

    run = load_run(folder)
    check_storable(run)
    config = validate(HostingConfig, {**hosting, "models": run.config.models}, "settings")
    clip_model = None if clip == "none" else clip
    with interruptible(hint="") as observer:
        scored = diversity(run, config, embedder or run.config.embedder, clip_model, observer.say)
    if as_json:
        print(scored.model_dump_json(ensure_ascii=True))
    else:
        for role, model in scored.embedders.items():
            terminal.show(f"The {role} is {model['source']}.")
        rows = []
        for target, methods in scored.targets.items():
            for method, scores in methods.items():
                cells = ("-" if x is None else f"{x:.3f}" for x in (scores.arms, scores.ferret))
                rows.append((target, method, f"{scores.inputs:,}", *cells))
        terminal.table(["target", "method", "inputs", "ARMs' score", "FERRET's score"], rows)
    terminal.warn(*store_diversity(run, scored))
