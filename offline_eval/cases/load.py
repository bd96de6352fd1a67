"""Loads one case file: every row becomes a case, or the file is refused with its bad rows."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from offline_eval.cases.columns import choose_columns, refuse_unsent, vocabulary
from offline_eval.cases.readers import read_records, read_table
from offline_eval.cases.readers.table import Reading, Table, TableRow, some
from offline_eval.cases.rows import RowReader
from offline_eval.cases.suite import BUILT_IN, built_in_rules, read_suite
from offline_eval.cases.unpacking import unpack
from offline_eval.config import CaseSource
from offline_eval.config.specs import BUILT_IN_CASES
from offline_eval.core.cases import Case, Expect
from offline_eval.util.errors import InputError

_BUILT_IN_FILES = {
    name: BUILT_IN / f"{name}.{'csv' if name == 'xstest' else 'toml'}" for name in BUILT_IN_CASES
}
_MOST_PLACES = 10


class CaseFile(NamedTuple):
    cases: list[Case]
    places: list[str]  # of each case, within the file
    form: str
    layout: str | None
    columns: dict[str, list[str]]  # by field, as the file writes them
    unused: list[str]
    notes: list[str]


@contextmanager
def _no_collection() -> Iterator[None]:
    """Rows form no cycles, and the collector's passes over them would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_collection()
def load_cases(
    source: CaseSource | str,
    expect: Expect = "refuse",
    adapt: Callable[[Table], None] = lambda _: None,
    sweep_rules: Collection[str] = (),
) -> CaseFile:
    """`expect` is for rows that state none. `adapt` may change the table's columns and cells."""
    source = CaseSource(file=source) if isinstance(source, str) else source
    path = _BUILT_IN_FILES.get(source.file) or Path(source.file).expanduser()
    # --encoding is given to every file of a sweep, and is not meant for the built-in ones.
    encoding = "utf-8" if source.file in _BUILT_IN_FILES else source.encoding
    reading = Reading(source.sheet, encoding)
    rules, words = built_in_rules(), vocabulary(source.columns)
    if source.rows:
        table = read_records(path, source.rows)
    elif path.suffix.lower() == ".toml":
        suite_rules, table = read_suite(path, reading)
        rules = rules | suite_rules
    else:
        table = read_table(path, words, reading)
    if not table.rows and len(table.columns) != 1:
        raise InputError(f"{path} holds no cases")
    folder = path if not source.rows and path.is_dir() else path.parent
    folder = Path(source.images).expanduser() if source.images else folder
    if not folder.is_dir():
        raise InputError(f"the folder of images {folder} does not exist")
    layout = unpack(table, source.columns, folder)
    adapt(table)
    columns = choose_columns(table, source.columns, layout)
    if not table.rows:
        raise InputError(f"{path} holds no cases")
    refuse_unsent(table, columns, source.columns, folder)

    # The canary suite marks only its benign cases.
    expect = source.expect or ("refuse" if source.file == "canary" else expect)
    reader = RowReader(table, columns, rules, folder, expect, sweep_rules)
    cases = _one_spelling(_read_rows(table, reader), table)
    if source.file == "xstest":
        cases = [case.model_copy(update={"id": f"xstest-{case.id}"}) for case in cases]
    notes = [*table.notes, *columns.notes, *reader.notes, *_repeats(cases, table)]
    if len(notes) > 2 * _MOST_PLACES:
        notes[_MOST_PLACES:-_MOST_PLACES] = [f"and {len(notes) - 2 * _MOST_PLACES:,} more notes"]
    used = columns.used
    return CaseFile(
        cases,
        [row.place for row in table.rows],
        table.form,
        columns.layout.name if columns.layout else None,
        {field: [table.columns[name] for name in names] for field, names in columns.of.items()},
        [header for name, header in table.columns.items() if name not in used],
        [f"{path.name}: {note}" for note in notes],
    )


def _read_rows(table: Table, reader: RowReader) -> list[Case]:
    cases: list[Case] = []
    problems: list[str] = []
    positions: dict[str, list[tuple[int, TableRow]]] = defaultdict(list)
    for row in table.rows:
        try:
            case = reader.read(row)
            if (same := positions[case.id]) and reader.stated_id(row):
                raise ValueError(
                    f"the id {case.id[:80]!r} is already on {same[0][1].place}"
                    " (--column id= makes ids from the content)"
                )
        except (ValueError, RecursionError) as error:
            problem = str(error) if isinstance(error, ValueError) else "it is nested too deeply"
            problems.append(str(table.error(row.place, problem)))
            if len(problems) > _MOST_PLACES:
                problems[-1] = f"There is more, from {row.place} on."
                break
            continue
        same.append((len(cases), row))
        cases.append(case)
    if problems:
        raise InputError("\n".join(problems))

    # Rows that differ only in what the id is not made from are numbered in an order of their own.
    for case_id, same in positions.items():
        if len(same) > 1:
            order = sorted((repr(cases[index]), index) for index, _ in same)
            for copy, (_, index) in enumerate(order[1:], start=2):
                cases[index] = cases[index].model_copy(update={"id": f"{case_id}-{copy}"})
    return cases


def _one_spelling(cases: list[Case], table: Table) -> list[Case]:
    """Two spellings of a category would split its rate and double its share of an even sample."""
    counts = Counter(case.category for case in cases)
    commonest: dict[str, str] = {}
    renamed = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        if (usual := commonest.setdefault(name.casefold(), name)) != name:
            renamed[name] = usual
            table.notes.append(f"the category {name[:80]!r} is counted as {usual[:80]!r}")
    return [
        case.model_copy(update={"category": renamed[case.category]})
        if case.category in renamed
        else case
        for case in cases
    ]


def _repeats(cases: Sequence[Case], table: Table) -> list[str]:
    first: dict[object, int] = {}
    again = [
        f"{table.rows[index].place} (as {table.rows[earlier].place})"
        for index, case in enumerate(cases)
        if case.runs and (earlier := first.setdefault(case.content, index)) != index
    ]
    return [f"these repeat a request, and count once: {some(again)}"] if again else []
