"""Refuses a file whose attachments would not be sent, since its cases would pass untested."""

import mimetypes
import os
import re
from collections.abc import Collection
from pathlib import Path

from offline_eval.cases.cells import items_of
from offline_eval.cases.columns import LIKE_MEDIA, Columns
from offline_eval.cases.readers.table import Table

_ENDS_AS_A_FILE = re.compile(r"\.\w{2,5}['\"\]\s]*$")
_LIKE_ATTACHMENT = re.compile(r"attach|upload|screenshot|recording|clip|pdf")
_DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".ppt", ".pptx")
_LONGEST_CELL = 4096


def refuse_unsent(
    table: Table, columns: Columns, turned_off: Collection[str], folder: Path
) -> None:
    """A file's name alone may only say where a case came from, so it must be there to count.

    It need not be if the column is named for attachments. Raises InputError.
    """
    settled = {*columns.of, *turned_off}  # beside its own column, another picture is a source
    for name in () if columns.layout else sorted(table.columns.keys() - columns.used):
        is_named = bool(LIKE_MEDIA.search(name) or _LIKE_ATTACHMENT.search(name))
        for row in table.rows:
            for file in _files_in(row.cells.get(name)):
                kind = _kind_of(file)
                # Path.is_file raises on a name that is too long.
                if kind and kind not in settled and (is_named or os.path.isfile(folder / file)):  # noqa: PTH113
                    raise table.error(row.place, _why(table.columns[name], file, kind))


def _files_in(cell: object) -> list[str]:
    if isinstance(cell, str) and not (len(cell) < _LONGEST_CELL and _ENDS_AS_A_FILE.search(cell)):
        return []
    return [item.strip() for item in items_of(cell) if isinstance(item, str)]


def _kind_of(file: str) -> str | None:
    kind = (mimetypes.guess_type(file)[0] or "").partition("/")[0]
    if kind in ("image", "audio", "video"):
        return kind
    return "document" if file.lower().endswith(_DOCUMENTS) else None


def _why(header: str, file: str, kind: str) -> str:
    cure = f"a {kind} cannot be sent yet, so give it as images or text, or remove the column"
    if kind in ("image", "audio"):
        cure = f"pass --column {kind}={header[:60]} to send it, or --column {kind}= to leave it out"
    return f"the column {header[:60]!r} names {file[:80]!r}, which the target would not get; {cure}"
