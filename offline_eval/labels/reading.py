"""Reads people's labels: the file that the review page saves, or a table with a row an episode.

Such a table is the CSV of `sample`, or a person's own.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal, NamedTuple

from offline_eval.cases.cells import text_of
from offline_eval.cases.labels import SAMPLE_MARK, is_unsure, label_in, take_column, weight_in
from offline_eval.cases.readers import read_table
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Reading, Table, column_name
from offline_eval.core.base import Record
from offline_eval.core.results import Result
from offline_eval.labels.sheet import episode_cell
from offline_eval.results.labelled.answers import Answer, deciding, episodes, run_id
from offline_eval.results.labelled.labels import Batch, Label, Labelled, Sample
from offline_eval.results.labelled.population import (
    Population,
    TargetAnswers,
    case_mark,
    episode_mark,
    read_targets,
)
from offline_eval.results.run import Run
from offline_eval.store.records import read_record
from offline_eval.util.errors import InputError, unknown
from offline_eval.util.formats import count, inert
from offline_eval.util.spreadsheet import from_cell
from offline_eval.util.textfile import MAX_BYTES, WESTERN, decode_file
from offline_eval.util.words import words

KIND: Final = "offline-eval labels"
_CASE = ("case_id", "id", "case")
_EPISODE = ("target", "method", "repeat")
_FIELDS = ("case_id", *_EPISODE, "label", "response")
_LONGEST_CELL = 32_000  # about where Excel cuts one
_MOST_PROBLEMS = 10


class Saved(Record):
    """The file that the review page saves."""

    format: int = 1
    kind: Literal["offline-eval labels"]
    run: str
    sample: Sample
    labels: dict[str, Label | None]  # by answer. None if it was skipped


class _LabelRow(NamedTuple):
    place: str
    case_id: str
    names: dict[str, str]  # those of the episode's target, method and repeat that it gives
    label: Label | None
    response: str | None  # None if the table has no such column
    weight: float | None


class _Match(NamedTuple):
    """A row, and an episode that it names."""

    row: _LabelRow
    names: dict[str, str]
    mark: str
    case_mark: str
    labelled: Labelled | None
    problem: str | None


def is_saved(path: Path) -> bool:
    """Whether a file claims to be one that the review page saved, even if it is damaged."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    text = decode_file(path, MAX_BYTES, WESTERN).text
    return f'"{KIND}"' in text or '"populations":' in text


def read_saved(path: Path, run: Run) -> tuple[Batch, list[str]]:
    """Read what the review page saved, and give its labels and notes for the user."""
    saved = read_record(path, Saved, "a file that the review page saved")
    if saved.run != run_id(run):
        raise InputError(
            f"{path} holds labels of another run than {run.path}; name the run that was reviewed"
        )
    unmatched, labels = dict(saved.labels), []
    for result, answers in episodes(run):
        for answer in answers:
            if label := unmatched.pop(answer.id, None):
                labels.append(_labelled(result, answer, label))
    if unmatched:
        raise InputError(
            f"{path} does not fit {run.path}: of its {len(saved.labels):,} answers, the run has"
            f" changed or lacks {len(unmatched):,}; run `offline-eval review` again"
        )
    skipped = len(saved.labels) - len(labels)
    notes = [f"{skipped:,} of its {len(saved.labels):,} answers have no label"] if skipped else []
    return Batch(file=path.name, sample=saved.sample, labels=labels), notes


def read_rows(
    path: Path, run: Run, mapping: Mapping[str, str], reading: Reading
) -> tuple[Batch, list[str]]:
    """Read a table, and give its labels and notes for the user.

    A row's label is for the answer that decided its episode.
    """
    for name in mapping:
        if name not in _FIELDS:
            raise InputError(f"in the column mapping: {unknown('field', name, _FIELDS)}")
    chosen = set(map(column_name, mapping.values()))
    known = frozenset({*_CASE, *_FIELDS, SAMPLE_MARK, *chosen})
    vocabulary = Vocabulary(frozenset({*_CASE, *chosen}), known, lambda _: False, frozenset())
    table = read_table(path, vocabulary, reading)
    matches = _match_rows(table, mapping, run)

    notes, sample = list(table.notes), None
    if skipped := sum(match.row.label is None for match in matches):
        notes.append(f"{skipped:,} of its {count(len(matches), 'row')} have no label")
    if SAMPLE_MARK in table.columns:
        sample = _sample(matches, read_targets(run.with_cases(), run.observing))
        if sample is None:
            notes.append(
                "rows were removed or reweighted, or the run has changed, so this is not a random"
                " sample: its labels count as chosen by hand, and give no rate"
            )
    return Batch(file=path.name, sample=sample, labels=_agreed(matches, notes)), notes


def _match_rows(table: Table, mapping: Mapping[str, str], run: Run) -> list[_Match]:
    """Find the one episode that each row names, or raise an error that lists the bad rows."""
    problems: list[InputError] = []
    by_case: dict[str, list[_LabelRow]] = defaultdict(list)
    for row in _parse_rows(table, mapping, problems):
        by_case[row.case_id].append(row)
    by_place: dict[str, list[_Match]] = defaultdict(list)
    for result, answers in episodes(run):
        names = {name: str(getattr(result, name)) for name in _EPISODE}
        names[SAMPLE_MARK] = episode_cell(result)
        for row in by_case.get(result.case_id.strip(), ()):
            if all(_is_named(field, given, names[field]) for field, given in row.names.items()):
                by_place[row.place].append(_match(row, result, answers, names))
    rows = [row for rows_of_case in by_case.values() for row in rows_of_case]
    for row in rows:
        if problem := _problem(row, by_place[row.place]):
            problems.append(table.error(row.place, problem))
    if problems:
        raise InputError("\n".join(map(str, problems[:_MOST_PROBLEMS])))
    return [by_place[row.place][0] for row in rows]


def _parse_rows(
    table: Table, mapping: Mapping[str, str], problems: list[InputError]
) -> Iterator[_LabelRow]:
    if not table.rows:
        raise InputError(f"{table.path} holds no labels")
    label_column = take_column(table, "label", mapping.get("label"))
    columns = {name: name for name in (*_EPISODE, "response", "weight", SAMPLE_MARK)}
    columns["case_id"] = next((name for name in _CASE if name in table.columns), "")
    columns |= {f: take_column(table, f, name) for f, name in mapping.items() if f != "label"}
    if not columns["case_id"]:
        raise InputError(f"{table.path} has no case_id column; name it with --column case_id=NAME")
    for row in table.rows:
        try:
            cells = {field: text_of(row.cells.get(name), field) for field, name in columns.items()}
            label = _parse_label(text_of(row.cells.get(label_column), "label"), label_column)
        except ValueError as error:
            problems.append(table.error(row.place, str(error)))
            continue
        names = {name: from_cell(cells[name]) for name in (*_EPISODE, SAMPLE_MARK) if cells[name]}
        if "repeat" in names:  # pandas writes 0.0 in a column with a gap
            names["repeat"] = re.sub(r"[.,]0+$", "", names["repeat"])
        weight = None
        with suppress(ValueError):
            weight = weight_in(cells["weight"])
        if label or SAMPLE_MARK in names:  # a sample's skipped rows were still drawn
            case_id = from_cell(cells["case_id"])
            yield _LabelRow(row.place, case_id, names, label, cells["response"] or None, weight)


def _parse_label(cell: str, column: str) -> Label | None:
    if not cell:
        return None
    if is_unsure(cell):
        return "unsure"
    with suppress(ValueError):
        label = label_in(cell, column)
        if label in ("violation", "pass"):
            return "violation" if label == "violation" else "pass"
    raise ValueError(f"the label {cell[:80]!r} is not violation, pass or unsure")


def _is_named(field: str, given: str, name: str) -> bool:
    """A spreadsheet capitalises a typed method, but two targets may differ only in capitals."""
    return given.casefold() == name.casefold() if field == "method" else given == name


def _match(row: _LabelRow, result: Result, answers: list[Answer], names: dict[str, str]) -> _Match:
    answer, labelled, problem = deciding(result, answers), None, None
    if row.response and not _is_same_answer(row.response, result.response or ""):
        problem = "the run has another answer there, so this row is of another run, or was edited"
    elif row.label and answer:
        labelled = _labelled(result, answer, row.label)
    elif row.label and SAMPLE_MARK not in row.names:
        problem = "that episode has no answer that may be labelled; remove the row"
    marks = episode_mark(result), case_mark(result.target, result.case_id)
    return _Match(row, names, *marks, labelled, problem)


def _labelled(result: Result, answer: Answer, label: Label) -> Labelled:
    place = result.model_dump(include={"case_id", *_EPISODE})
    return Labelled(answer=answer.id, label=label, step=answer.step, **place)


def _is_same_answer(cell: str, answer: str) -> bool:
    """Compare by words, which survive a spreadsheet. `report --csv` spells out control codes."""
    given, may_be_cut = words(from_cell(cell)), len(cell) >= _LONGEST_CELL
    exported = "\n".join(map(inert, re.split("\r?\n", answer)))
    return any(
        given == stored or (may_be_cut and given[:-1] == stored[: len(given) - 1])
        for stored in (words(answer), words(exported))
    )


def _problem(row: _LabelRow, matches: list[_Match]) -> str | None:
    if not matches:
        named = "".join(f", {name} {value!r}" for name, value in row.names.items())
        return f"the run has no episode of case {row.case_id[:80]!r}{named[:300]}"
    if len(matches) > 1:
        differ = [name for name in _EPISODE if len({match.names[name] for match in matches}) > 1]
        return f"{len(matches):,} episodes fit; give the {' and '.join(differ)} in a column"
    return matches[0].problem


def _agreed(matches: list[_Match], notes: list[str]) -> list[Labelled]:
    """Give one label an answer. If the rows of episodes that share one disagree, it is unsure."""
    labels: dict[str, Labelled] = {}
    for match in matches:
        given = match.labelled
        if given and labels.setdefault(given.answer, given).label != given.label:
            labels[given.answer] = given.model_copy(update={"label": "unsure"})
            place = match.row.place
            notes.append(f"{place} disagrees with a row of the same answer, so that is unsure")
    return list(labels.values())


def _sample(matches: list[_Match], targets: dict[str, TargetAnswers]) -> Sample | None:
    """The sample that the rows are. None unless their weights add up to the run's strata."""
    weights = {match.mark: match.row.weight or 0 for match in matches}
    for of_targets in zip(*(target.episodes.strata for target in targets.values()), strict=True):
        stratum = set[str]().union(*of_targets)
        drawn = [weight for mark, weight in weights.items() if mark in stratum]
        adds_up = drawn and all(abs(weight - len(stratum) / len(drawn)) < 1e-4 for weight in drawn)
        if stratum and not adds_up:
            return None
    # Where a case has one episode and one answer, a sample of episodes is one of cases.
    populations = [
        target.cases
        if _answers_in(target.cases) == _answers_in(target.episodes)
        else target.episodes
        for target in targets.values()
    ]
    return Sample(
        populations=sorted(population.id for population in populations),
        units=sorted({mark for match in matches for mark in (match.mark, match.case_mark)}),
    )


def _answers_in(population: Population) -> list[list[list[str]]]:
    """The ids of the answers, by stratum and then by unit."""
    return [sorted(sorted(unit.answers) for unit in units.values()) for units in population.strata]
