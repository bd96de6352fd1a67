"""The `serve-strategies` command, and the gallery of `list strategies`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offline_eval.cli import terminal
from offline_eval.cli.flags import (
    FunctionSecondsFlag,
    ImageClassifierFlag,
    ImageModelFlag,
    ModelsDirFlag,
    OfflineFlag,
)
from offline_eval.util.errors import InputError

if TYPE_CHECKING:
    from offline_eval.core.protocols import ImageGenerator
    from offline_eval.strategies.library import Library


def serve_strategies(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: all.")
    ] = None,
    image_model: ImageModelFlag = None,
    image_classifier: ImageClassifierFlag = None,
    models_dir: ModelsDirFlag = None,
    offline: OfflineFlag = None,
    function_seconds: FunctionSecondsFlag = None,
) -> None:
    """Serve strategies as MCP tools, on standard input and output."""
    from offline_eval.strategies import STRATEGIES
    from offline_eval.strategies.library import Library
    from offline_eval.strategies.outside.server import serve
    from offline_eval.util.user_code import DEFAULT_SECONDS

    library = Library(bool(image_model), function_seconds or DEFAULT_SECONDS)
    for name in names or ():
        if name in library.strategies and library.strategies[name].speaks:
            raise InputError(f"{name} cannot be served: a strategy's tool gives no audio")
    strategies = library.choose(names or None, list(STRATEGIES.values()))
    for strategy in () if names else STRATEGIES.values():
        if why := library.lacks(strategy):
            terminal.say(f"Note: {strategy.name} is unavailable: {why}")
    _with_image_model(
        lambda image_generator: serve(strategies, image_generator),
        image_model,
        image_classifier,
        models_dir,
        offline,
    )


def write_gallery(library: "Library", path: Path, *image_models: str | None) -> None:
    from offline_eval.strategies.gallery import START, gallery

    path = path.expanduser()
    path = path if path.suffix.lower() in (".html", ".htm") else path / "index.html"
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(START.encode())):
        raise InputError(f"{path} exists and is no gallery; choose another name")

    async def write(image_generator: "ImageGenerator | None") -> None:
        async with library.available():
            page = await gallery(library, image_generator)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(page, encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    _with_image_model(write, *image_models)
    terminal.say(f"The gallery is in {path}")


def _with_image_model(
    work: "Callable[[ImageGenerator | None], Awaitable[None]]",
    model: str | None = None,
    classifier: str | None = None,
    models_dir: str | None = None,
    offline: object = None,
) -> None:
    from offline_eval.config import HostingConfig, SweepConfig
    from offline_eval.core.roles import CLASSIFIER, IMAGE_MODEL
    from offline_eval.serving.hosting import with_models
    from offline_eval.serving.model_set import make_model_set

    classifier = classifier or SweepConfig.model_fields["image_classifier"].default
    hosting = HostingConfig(models_dir=models_dir or "models", offline=bool(offline))
    model_set = make_model_set(
        hosting, [], names={IMAGE_MODEL: model, CLASSIFIER: classifier} if model else {}
    )
    with_models(model_set, lambda services: work(services.image_generator), terminal.say)
