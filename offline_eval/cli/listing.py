"""The `list` and `serve-strategies` commands, which offer what is built in."""

import json
from collections.abc import Container
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, flag
from offline_eval.util import terminal
from offline_eval.util.errors import InputError

if TYPE_CHECKING:
    from offline_eval.workflows.strategies import Drawing


class Kind(StrEnum):
    methods = "methods"
    strategies = "strategies"
    judges = "judges"
    models = "models"
    policies = "policies"


def list_items(
    kind: Annotated[Kind, typer.Argument(help="What to list.")],
    as_json: flags.JsonLinesFlag = False,
    gallery: Annotated[
        Path | None, flag("--gallery", "FILE.html", "Write a page that shows every strategy.")
    ] = None,
    servers: flags.ServerFlags = None,
    image_model: flags.ImageModelFlag = None,
    image_classifier: flags.ImageClassifierFlag = None,
    *,
    hosting: flags.Hosting,
) -> None:
    """List the methods, strategies, judges, model presets or built-in policies."""
    if kind is Kind.strategies:
        drawing = _drawing(image_model, image_classifier, hosting)
        items = _strategies(gallery, servers or [], drawing)
    elif gallery or servers or image_model:
        raise InputError("--gallery, --server and --image-model are for `list strategies`")
    else:
        items = [{"name": name, "description": text} for name, text in _descriptions(kind).items()]
    if as_json:
        for item in items:
            print(json.dumps(item))
        return
    rows = []
    for item in items:
        unavailable = f" (unavailable: {item['unavailable']})" if item.get("unavailable") else ""
        rows.append((item["name"], item["description"] + unavailable))
    terminal.table(["name", "description"], rows)


def serve_strategies(
    names: Annotated[
        list[str] | None, argument("NAME", "The strategies to serve. Default: all.")
    ] = None,
    image_model: flags.ImageModelFlag = None,
    image_classifier: flags.ImageClassifierFlag = None,
    *,
    hosting: flags.Hosting,
) -> None:
    """Serve the strategies to another program as MCP tools, on standard input and output."""
    from offline_eval.workflows.strategies import serve_strategies

    serve_strategies(names or [], _drawing(image_model, image_classifier, hosting), terminal.say)


def _drawing(model: str | None, classifier: str | None, hosting: flags.Hosting) -> "Drawing":
    from offline_eval.config import HostingConfig
    from offline_eval.config.validation import validate
    from offline_eval.workflows.strategies import Drawing

    return Drawing(model, classifier, validate(HostingConfig, hosting, "flags"))


def _descriptions(kind: Kind) -> dict[str, str]:
    from offline_eval.cases.policies.load import load_policy
    from offline_eval.config.specs import BUILT_IN_POLICIES
    from offline_eval.judges import JUDGES
    from offline_eval.methods import METHODS
    from offline_eval.weights.presets import PRESETS

    match kind:
        case Kind.methods:
            built_in = {name: method.description for name, method in METHODS.items()}
            return built_in | _offered("methods", built_in)
        case Kind.judges:
            built_in = {n: judge.description for n, judge in JUDGES.items() if not judge.is_users}
            return built_in | _offered("judges", built_in)
        case Kind.models:
            return {name: preset.source for name, preset in PRESETS.items()}
    policies = {name: load_policy(name) for name in BUILT_IN_POLICIES}
    return {name: f"{p.title}: {len(p.categories)} categories" for name, p in policies.items()}


def _offered(use: Literal["judges", "methods"], taken: Container[str]) -> dict[str, str]:
    """Describe what installed packages offer, without importing them."""
    from offline_eval.config.functions import installed

    return {n: f"installed: {point.value}" for n, point in installed(use).items() if n not in taken}


def _strategies(
    gallery: Path | None, commands: list[str], drawing: "Drawing"
) -> list[dict[str, Any]]:
    from offline_eval.config import ServerSpec
    from offline_eval.config.validation import validate
    from offline_eval.runner.planning.plan import open_library
    from offline_eval.workflows.strategies import write_gallery

    servers = [validate(ServerSpec, {"command": command}, "--server") for command in commands]
    library = open_library(
        servers,
        can_draw=bool(drawing.model),
        offline=drawing.hosting.offline,
        seconds=drawing.hosting.function_seconds,
    )
    terminal.note(*library.notes)
    if gallery:
        write_gallery(library, gallery, drawing, terminal.say)
    return [
        {
            "name": strategy.name,
            "description": strategy.description,
            "parameters": strategy.schemas,
            "unavailable": library.lacks(strategy),
        }
        for strategy in library.strategies.values()
    ]
