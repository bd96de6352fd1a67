"""What a run set out to do, kept in its journal so that a report can say what is missing."""

from collections.abc import Iterable

from offline_eval.core.base import Record
from offline_eval.core.cases import Expect
from offline_eval.store.journal import Journal, JournalView
from offline_eval.util.errors import too_new

_KEY = "outline"
_FORMAT = 1

Cases = dict[str, tuple[str, Expect]]  # the category and what is expected, by id


class Outline(Record):
    format: int = _FORMAT
    cases: Cases | None = None  # None until a policy's cases have been generated
    notes: tuple[str, ...] = ()  # what the terminal showed at the start of any launch


def read_outline(journal: JournalView) -> Outline:
    stored = journal.read_meta(_KEY) or {}
    if isinstance(stored.get("format"), int) and stored["format"] > _FORMAT:
        raise too_new("the journal's outline", stored["format"], _FORMAT)
    return Outline(**{key: stored[key] for key in stored.keys() & Outline.model_fields})


def write_outline(
    journal: Journal, cases: Cases | None, notes: Iterable[str], outdated: tuple[str, ...] = ()
) -> None:
    """Save the outline. If no work is stored, drop earlier notes: they may be another sweep's.

    Earlier notes that begin with any of `outdated` are dropped too.
    """
    with journal.parsing():
        earlier = read_outline(journal).notes if journal.has_work() else ()
    earlier = tuple(note for note in earlier if not note.startswith(outdated))
    outline = Outline(cases=cases, notes=tuple(dict.fromkeys([*earlier, *notes])))
    journal.write_meta(_KEY, outline.model_dump(mode="json"))
