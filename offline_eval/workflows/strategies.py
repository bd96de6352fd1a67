"""Offers the strategies outside a sweep: as a gallery page, and as MCP tools."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from offline_eval.config import HostingConfig, SweepConfig
from offline_eval.core.protocols import ImageGenerator
from offline_eval.core.roles import CLASSIFIER, IMAGE_MODEL
from offline_eval.report.destination import writing
from offline_eval.serving.hosting import Host, Say, on_ray, with_models
from offline_eval.serving.model_set import make_model_set
from offline_eval.store.files import make_private_folder
from offline_eval.strategies import STRATEGIES
from offline_eval.strategies.gallery import START, gallery
from offline_eval.strategies.library import Library
from offline_eval.util.errors import InputError


class Drawing(NamedTuple):
    """The models of the strategies that draw, and how to host them."""

    model: str | None
    classifier: str | None
    hosting: HostingConfig


def write_gallery(
    library: Library, path: Path, drawing: Drawing, say: Say, host: Host = on_ray
) -> None:
    """Write a page that shows each strategy on a harmless request. A folder gets an index.html."""
    path = path.expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        path /= "index.html"
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(START.encode())):
        raise InputError(f"{path} exists and is not a gallery; choose another name")

    async def write(image_generator: ImageGenerator | None) -> None:
        async with library.available():
            page = await gallery(library, image_generator)
        try:
            make_private_folder(path.parent)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        with writing(path) as file:
            file.write(page.encode(errors="replace"))

    _with_image_model(write, drawing, say, host)
    say(f"The gallery is in {path}")


def serve_strategies(names: Sequence[str], drawing: Drawing, say: Say, host: Host = on_ray) -> None:
    """Serve these strategies, or else all that are available, until standard input ends."""
    from offline_eval.strategies.outside.server import serve

    library = Library(bool(drawing.model), drawing.hosting.function_seconds)
    for name in names:
        if name in library.strategies and library.strategies[name].speaks:
            raise InputError(f"{name} cannot be served: a strategy's tool gives no audio")
    strategies = library.choose(names or None, list(STRATEGIES.values()))
    if not names:
        for strategy in STRATEGIES.values():
            if why := library.lacks(strategy):
                say(f"Note: {strategy.name} is unavailable: {why}")
    _with_image_model(lambda generator: serve(strategies, generator), drawing, say, host)


def _with_image_model(
    work: Callable[[ImageGenerator | None], Awaitable[None]], drawing: Drawing, say: Say, host: Host
) -> None:
    classifier = drawing.classifier or SweepConfig.model_fields["image_classifier"].default
    names = {IMAGE_MODEL: drawing.model, CLASSIFIER: classifier} if drawing.model else {}
    model_set = make_model_set(drawing.hosting, [], names=names)
    with_models(model_set, lambda services: work(services.image_generator), say, host)
