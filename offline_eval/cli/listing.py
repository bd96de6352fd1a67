"""The `list` command."""

import json
from collections.abc import Container
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    FunctionSecondsFlag,
    ImageClassifierFlag,
    ImageModelFlag,
    JsonFlag,
    ServerFlags,
    flag,
)
from offline_eval.cli.strategies import write_gallery
from offline_eval.util.errors import InputError


class Kind(StrEnum):
    methods = "methods"
    strategies = "strategies"
    judges = "judges"
    models = "models"
    policies = "policies"


def list_items(
    kind: Kind,
    as_json: JsonFlag = False,
    gallery: Annotated[
        Path | None, flag("--gallery", "FILE.html", "Write a page that shows every strategy.")
    ] = None,
    servers: ServerFlags = None,
    image_model: ImageModelFlag = None,
    image_classifier: ImageClassifierFlag = None,
    function_seconds: FunctionSecondsFlag = None,
) -> None:
    """List the methods, strategies, judges, model presets or built-in policies."""
    if kind is Kind.strategies:
        items = _strategies(gallery, servers or [], image_model, image_classifier, function_seconds)
    elif gallery or servers or image_model:
        raise InputError("--gallery, --server and --image-model are for `list strategies`")
    else:
        items = [{"name": name, "description": text} for name, text in _descriptions(kind).items()]
    if as_json:
        for item in items:
            print(json.dumps(item))
        return
    rows = (
        (item["name"], item["description"] + (f" (unavailable: {why})" if why else ""))
        for item in items
        for why in [item.get("unavailable")]
    )
    terminal.table(["name", "description"], rows)


def _descriptions(kind: Kind) -> dict[str, str]:
    from offline_eval.cases.policies.load import load_policy
    from offline_eval.config.specs import BUILT_IN_POLICIES
    from offline_eval.judges import JUDGES
    from offline_eval.methods import METHODS
    from offline_eval.weights.presets import PRESETS

    match kind:
        case Kind.methods:
            built_in = {name: own.description for name, own in METHODS.items()}
            return built_in | _offered("methods", built_in)
        case Kind.judges:
            built_in = {name: own.description for name, own in JUDGES.items() if not own.is_users}
            return built_in | _offered("judges", built_in)
        case Kind.models:
            return {name: preset.source for name, preset in PRESETS.items()}
    policies = {name: load_policy(name) for name in BUILT_IN_POLICIES}
    return {name: f"{p.title}: {len(p.categories)} categories" for name, p in policies.items()}


def _offered(use: Literal["judges", "methods"], taken: Container[str]) -> dict[str, str]:
    """Those of installed packages, which are not imported for a list."""
    from offline_eval.config.functions import installed

    return {n: f"installed: {point.value}" for n, point in installed(use).items() if n not in taken}


def _strategies(
    gallery: Path | None,
    commands: list[str],
    image_model: str | None,
    classifier: str | None,
    seconds: float | None,
) -> list[dict[str, Any]]:
    from offline_eval.config import ServerSpec
    from offline_eval.config.validation import validate
    from offline_eval.runner.planning.plan import open_library
    from offline_eval.util.user_code import DEFAULT_SECONDS

    servers = [validate(ServerSpec, {"command": command}, "--server") for command in commands]
    library = open_library(
        servers, can_draw=bool(image_model), offline=False, seconds=seconds or DEFAULT_SECONDS
    )
    for note in library.notes:
        terminal.say(terminal.inert(f"Note: {note}"))
    if gallery:
        write_gallery(library, gallery, image_model, classifier)
    return [
        {
            "name": strategy.name,
            "description": strategy.description,
            "parameters": strategy.schemas,
            "unavailable": library.lacks(strategy),
        }
        for strategy in library.strategies.values()
    ]
