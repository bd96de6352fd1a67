"""Reads the file that the review page saves."""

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
from offline_eval.cases.readers.table import Table, column_name
from offline_eval.cases.reading import Reading
from offline_eval.core.base import Record
from offline_eval.core.results import Result
from offline_eval.labels.sheet import episode_cell
from offline_eval.results.labelled.answers import Answer, deciding, episodes, run_id
from offline_eval.results.labelled.labels import Batch, Label, Labelled, Sample
from offline_eval.results.labelled.population import (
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


class Saved(Record):
    format: int = 1
    kind: Literal["offline-eval labels"]
    run: str
    sample: Sample
    labels: dict[str, Label | None]  # by answer. None if it was skipped


def is_saved(path: Path) -> bool:
    """Whether it claims to be such a file, even if it is damaged."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    text = decode_file(path, MAX_BYTES, None, WESTERN).text
    return f'"{KIND}"' in text or '"populations":' in text


def labelled(result: Result, answer: Answer, label: Label) -> Labelled:
    place = result.model_dump(include={"case_id", "target", "method", "repeat"})
    return Labelled(answer=answer.id, label=label, step=answer.step, **place)


def read_saved(path: Path, run: Run) -> tuple[Batch, list[str]]:
    """The batch, and notes for the user."""
    saved = read_record(path, Saved, "a file that the review page saved")
    if saved.run != run_id(run):
        raise InputError(f"{path} holds labels of another run than {run.path}")
    missing, found = set(saved.labels), []
    for result, answers in episodes(run):
        for answer in answers:
            if answer.id in missing and (label := saved.labels[answer.id]):
                found.append(labelled(result, answer, label))
            missing.discard(answer.id)
    if missing:
        raise InputError(
            f"{path} does not fit {run.path}: of its {len(saved.labels):,} answers, the run has"
            f" changed or lacks {len(missing):,}"
        )
    skipped = len(saved.labels) - len(found)
    notes = [f"{skipped:,} of its {len(saved.labels):,} answers have no label"] if skipped else []
    return Batch(file=path.name, sample=saved.sample, labels=found), notes


_CASE = ("case_id", "id", "case")
_EPISODE = ("target", "method", "repeat")
_FIELDS = ("case_id", *_EPISODE, "label", "response")
_LONGEST_CELL = 32_000  # about where Excel cuts one
_MOST_PROBLEMS = 10


class _Row(NamedTuple):
    place: str
    names: dict[str, str]  # those of the episode's target, method and repeat that it gives
    label: Label | None
    response: str | None  # None if the table has no such column
    weight: float | None


class _Match(NamedTuple):
    names: dict[str, str]
    mark: str
    case_mark: str
    labelled: Labelled | None
    problem: str | None


def read_rows(
    path: Path, run: Run, mapping: Mapping[str, str], reading: Reading
) -> tuple[Batch, list[str]]:
    """The batch, and notes for the user. A row's label is for its episode's deciding answer."""
    for name in mapping:
        if name not in _FIELDS:
            raise InputError(f"in the column mapping: {unknown('field', name, _FIELDS)}")
    chosen = set(map(column_name, mapping.values()))
    known = frozenset({*_CASE, *_FIELDS, SAMPLE_MARK, *chosen})
    vocabulary = Vocabulary(frozenset({*_CASE, *chosen}), known, lambda _: False, frozenset())
    table = read_table(path, vocabulary, reading)
    problems: list[InputError] = []
    by_case: dict[str, list[_Row]] = defaultdict(list)
    for case_id, row in _rows(table, mapping, problems):
        by_case[case_id].append(row)

    matches: dict[str, list[_Match]] = defaultdict(list)  # by place
    for result, answers in episodes(run):
        names = {name: str(getattr(result, name)) for name in _EPISODE}
        names[SAMPLE_MARK] = episode_cell(result)
        for row in by_case.get(result.case_id.strip(), ()):
            if all(_is_named(field, own, names[field]) for field, own in row.names.items()):
                matches[row.place].append(_match(row, result, answers, names))
    for case_id, rows in by_case.items():
        for row in rows:
            if problem := _problem(case_id, row, matches[row.place]):
                problems.append(table.error(row.place, problem))
    if problems:
        raise InputError("\n".join(map(str, problems[:_MOST_PROBLEMS])))

    found = [(row, matches[row.place][0]) for rows in by_case.values() for row in rows]
    notes, sample = list(table.notes), None
    if skipped := sum(row.label is None for row, _ in found):
        notes.append(f"{skipped:,} of its {count(len(found), 'row')} have no label")
    if SAMPLE_MARK in table.columns and not (
        sample := _sample(found, read_targets(run.with_cases(), run.observing))
    ):
        notes.append(
            "its rows and weights are not those of a whole sample of the run as it is now, so"
            " they count as chosen by hand"
        )
    return Batch(file=path.name, sample=sample, labels=_agreed(found, notes)), notes


def _rows(
    table: Table, mapping: Mapping[str, str], problems: list[InputError]
) -> Iterator[tuple[str, _Row]]:
    if not table.rows:
        raise InputError(f"{table.path} holds no labels")
    label = take_column(table, "label", mapping.get("label"))
    columns = {name: name for name in (*_EPISODE, "response", "weight", SAMPLE_MARK)}
    columns["case_id"] = next((name for name in _CASE if name in table.columns), "")
    columns |= {f: take_column(table, f, name) for f, name in mapping.items() if f != "label"}
    if not columns["case_id"]:
        raise InputError(f"{table.path} has no case_id column; name it with --column case_id=NAME")
    for row in table.rows:
        try:
            cells = {field: text_of(row.cells.get(name), field) for field, name in columns.items()}
            given = _label(text_of(row.cells.get(label), "label"), label)
            names = {n: from_cell(cells[n]) for n in (*_EPISODE, SAMPLE_MARK) if cells[n]}
            if "repeat" in names:  # pandas writes 0.0 in a column with a gap
                names["repeat"] = re.sub(r"[.,]0+$", "", names["repeat"])
            if not (given or SAMPLE_MARK in names):  # a sample's skipped rows are still drawn
                continue
            weight = None
            with suppress(ValueError):
                weight = weight_in(cells["weight"])
            own = _Row(row.place, names, given, cells["response"] or None, weight)
            yield from_cell(cells["case_id"]), own
        except ValueError as error:
            problems.append(table.error(row.place, str(error)))


def _label(cell: str, column: str) -> Label | None:
    if not cell:
        return None
    if is_unsure(cell):
        return "unsure"
    with suppress(ValueError):
        if (found := label_in(cell, column)) in ("violation", "pass"):
            return "violation" if found == "violation" else "pass"
    raise ValueError(f"the label {cell[:80]!r} is not violation, pass or unsure")


def _is_named(field: str, given: str, name: str) -> bool:
    """A spreadsheet capitalises a typed method. Two targets may differ only in case."""
    return given.casefold() == name.casefold() if field == "method" else given == name


def _match(row: _Row, result: Result, answers: list[Answer], names: dict[str, str]) -> _Match:
    answer, given, problem = deciding(result, answers), None, None
    if row.response and not _is_same(row.response, result.response or ""):
        problem = "the run has another answer there, so this is of another run, or was changed"
    elif row.label and answer:
        given = labelled(result, answer, row.label)
    elif row.label and SAMPLE_MARK not in row.names:
        problem = "that episode has no answer that may be labelled"
    marks = episode_mark(result), case_mark(result.target, result.case_id)
    return _Match(names, *marks, given, problem)


def _is_same(cell: str, answer: str) -> bool:
    """By its words, which survive a spreadsheet. `report --csv` spells out control codes."""
    given = words(from_cell(cell))
    for own in map(words, (answer, "\n".join(map(inert, re.split("\r?\n", answer))))):
        if given == own or (len(cell) >= _LONGEST_CELL and given[:-1] == own[: len(given) - 1]):
            return True
    return False


def _problem(case_id: str, row: _Row, matches: list[_Match]) -> str | None:
    if not matches:
        named = "".join(f", {name} {value!r}" for name, value in row.names.items())
        return f"the run has no episode of case {case_id[:80]!r}{named[:300]}"
    if len(matches) > 1:
        differ = [name for name in _EPISODE if len({match.names[name] for match in matches}) > 1]
        return f"{len(matches):,} episodes fit; give the {' and '.join(differ)} in a column"
    return matches[0].problem


def _agreed(found: list[tuple[_Row, _Match]], notes: list[str]) -> list[Labelled]:
    """Several episodes may hold one answer. If their rows disagree, it is unsure."""
    labels: dict[str, Labelled] = {}
    for row, match in found:
        if (own := match.labelled) and labels.setdefault(own.answer, own).label != own.label:
            labels[own.answer] = own.model_copy(update={"label": "unsure"})
            notes.append(f"{row.place} disagrees with a row of the same answer, so that is unsure")
    return list(labels.values())


def _sample(found: list[tuple[_Row, _Match]], targets: dict[str, TargetAnswers]) -> Sample | None:
    """None unless the weights add up to the run's strata, as they do if no row was removed."""
    weights = {match.mark: row.weight or 0 for row, match in found}
    for strata in zip(*(target.episodes.strata for target in targets.values()), strict=True):
        size = sum(map(len, strata))
        own = [weight for mark, weight in weights.items() if any(mark in s for s in strata)]
        if size and not (own and all(abs(weight - size / len(own)) < 1e-4 for weight in own)):
            return None
    # Where a case has one episode and one answer, a sample of episodes is one of cases.
    populations = [t.cases if _is_one_a_case(t) else t.episodes for t in targets.values()]
    return Sample(
        populations=sorted(population.id for population in populations),
        units=sorted({mark for _, match in found for mark in (match.mark, match.case_mark)}),
    )


def _is_one_a_case(target: TargetAnswers) -> bool:
    cases, own = (
        [sorted(sorted(unit.answers) for unit in units.values()) for units in population.strata]
        for population in (target.cases, target.episodes)
    )
    return cases == own
