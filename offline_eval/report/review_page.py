"""Writes the review page. It is given nothing that depends on a verdict, so it can leak none."""

import base64
from collections.abc import Iterable, Iterator
from pathlib import Path

from offline_eval.labels.reading import KIND as SAVED
from offline_eval.labels.reading import Saved
from offline_eval.labels.sampling import Review
from offline_eval.report.html import write_html
from offline_eval.report.media import read_media
from offline_eval.results.labelled.answers import digest, run_id
from offline_eval.results.run import Run
from offline_eval.util.errors import InputError

KIND = "review"
MOST_MEDIA = 256 * 2**20  # bytes


def write_review(run: Run, review: Review, path: Path) -> None:
    items = [{"id": answer.id} | answer.shown for answer in review.answers]
    messages = [message for answer in review.answers for message in answer.shown["messages"]]
    names = sorted({n for m in messages for n in (*m.get("images", ()), *m.get("audio", ()))})
    empty = Saved(kind=SAVED, run=run_id(run), sample=review.sample, labels={})
    head = empty.model_dump(exclude={"labels"})
    write_html(
        path,
        "review.html",
        styles=["review/review.css"],
        scripts=["review/item.js", "review/labels.js", "review/review.js"],
        kind=KIND,
        review={"id": digest(head, [item["id"] for item in items]), "head": head},
        items=items,
        media=_media(run.path, names),
    )


def _media(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each name with its bytes in Base64. The page says so where one is missing or damaged."""
    size = 0
    for name in names:
        if data := read_media(folder, name):
            size += len(data)
            if size > MOST_MEDIA:
                raise InputError(
                    f"the sample's images and audio are over the limit of {MOST_MEDIA // 2**20} MiB"
                    " for one page; review in batches, with a smaller --size"
                )
            yield name, base64.b64encode(data).decode()
