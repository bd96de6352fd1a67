"""Writes the review page. It is given nothing that depends on a verdict, so it can leak none."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from offline_eval.labels.reading import KIND as SAVED
from offline_eval.labels.reading import Saved
from offline_eval.labels.sampling import Review
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.report.destination import writing
from offline_eval.report.episodes import as_data
from offline_eval.results.labelled.answers import digest, run_id
from offline_eval.results.run import Run
from offline_eval.store.images import ImageStore
from offline_eval.util.errors import InputError, RunError

KIND = "review"
MOST_MEDIA = 256 * 2**20  # bytes


def write_review(run: Run, review: Review, path: Path) -> None:
    items = [{"id": answer.id} | answer.shown for answer in review.answers]
    messages = [message for answer in review.answers for message in answer.shown["messages"]]
    names = sorted({n for m in messages for n in (*m.get("images", ()), *m.get("audio", ()))})
    empty = Saved(kind=SAVED, run=run_id(run), sample=review.sample, labels={})
    head = empty.model_dump(exclude={"labels"})
    style, script = _text("review.css"), _text("item.js", "labels.js", "review.js")
    templates = Environment(autoescape=True, undefined=StrictUndefined)
    pieces = templates.from_string(_text("page.html")).generate(
        kind=KIND,
        style=Markup(style),
        script=Markup(script),
        style_hash=_hash(style),
        script_hash=_hash(script),
        review=as_data({"id": digest(head, [item["id"] for item in items]), "head": head}),
        items=as_data(items),
        media=_media(run.path, names),
    )
    with writing(path) as file:
        file.writelines(piece.encode() for piece in pieces)


def _text(*names: str) -> str:
    return "\n".join((files(__package__) / name).read_text(encoding="utf-8") for name in names)


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _media(folder: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each name with its bytes in Base64. The page says so where one is missing or damaged."""
    store, size = ImageStore(folder), 0
    for name in names:
        with suppress(RunError, OSError):
            data = store.get(Path(name).stem, Sound if name.endswith(Sound.SUFFIX) else Picture)
            if (size := size + len(data)) > MOST_MEDIA:
                raise InputError(
                    f"the sample's images and audio are over the limit of {MOST_MEDIA // 2**20} MiB"
                    " for one page; review in batches, with a smaller --size"
                )
            yield name, base64.b64encode(data).decode()
