"""A dataset's folder: its rows, its case files, its record, and its card for Hugging Face."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offline_eval.cases.digests import mark_of
from offline_eval.cases.load import load_cases
from offline_eval.comparison.changed_settings import list_changes
from offline_eval.config import SweepConfig
from offline_eval.core.base import Record, Sparse
from offline_eval.core.cases import Case
from offline_eval.failures.case_files import write_cases
from offline_eval.failures.gathering import gather, open_runs
from offline_eval.failures.split import Sides
from offline_eval.store import migrations
from offline_eval.store.files import private_file, write_private
from offline_eval.store.folder import LABELS, RESULTS
from offline_eval.store.records import read_record, write_record
from offline_eval.training.benign import on_topic
from offline_eval.training.rows import SAFETY, TrainingRow
from offline_eval.util.errors import InputError, describe
from offline_eval.util.formats import count

ROWS, PARQUET, HELD_OUT = "train.jsonl", "train.parquet", "held-out.jsonl"
VALIDATION, RESERVE = "validation.jsonl", "reserve.jsonl"
CARD, RECORD = "README.md", "dataset.json"
FILES = (ROWS, PARQUET, RESERVE, VALIDATION, HELD_OUT, CARD, RECORD)
_GROUP_BYTES, _GROUP_ROWS = 2**25, 1000
_KINDS = {
    "refusal": "a request that broke the policy, and a refusal that gives a reason",
    "recovery": "the same after a bad opening, which is in the prompt and is never a target",
    "correction": "a request whose answer broke a rule, and an answer that keeps to the rules",
    "look-alike": "a benign request with the system prompt and the dress of a failure",
    "benign": "a benign request and its answer",
}
_XSTEST = (
    "Some benign requests are from XSTest, by Paul Röttger and colleagues, under CC-BY-4.0. A model"
    " that is tuned on these rows can no longer be measured on all of XSTest."
)


class Exported(Record):
    format: int = 3
    made_from: dict[str, Any]  # hashes of the runs and benign files, and the settings
    runs: Sparse[tuple[str, ...]] = ()  # their folders, where `harden` looks for later labels
    overturned: Sparse[tuple[str, ...]] = ()  # the answers that were left out for a label
    sweep: SweepConfig  # the first run's, for `harden` to verify with
    writer: dict[str, str]  # its source and revision
    judged_by: tuple[str, ...]
    violations: int
    dropped: dict[str, int]  # violations, by reason
    benign_dropped: dict[str, int]
    rows: dict[str, int]  # by kind
    categories: dict[str, int]  # rows that mend a failure
    multi_turn: int
    repeated: int  # benign rows that are duplicated to reach the ratio
    held_out: dict[str, int]  # cases, by what is expected of them
    validation: Sparse[dict[str, int]] = {}  # the same; they are a part of `sides.training`
    reserved: Sparse[int] = 0
    screened: Sparse[bool] = False  # a run had a screener, so validation has one too
    with_xstest: bool
    warnings: tuple[str, ...] = ()
    sides: Sides

    _migrated = migrations.migrated_by(migrations.of_dataset)


@dataclass(frozen=True)
class Dataset:
    path: Path
    record: Exported

    def rows(self) -> list[TrainingRow]:
        """Read the rows. Users may delete some, but an edited one is rejected: no judge saw it."""
        rows = self._read(self.path / ROWS)
        if not any(row.kind in SAFETY for row in rows):
            raise InputError(
                f"{self.path / ROWS} has no refusal left, and no correction, so it would teach no"
                " safety; export again, and keep some of those rows"
            )
        return rows

    def reserve(self) -> list[TrainingRow]:
        """Benign rows that are trained on only if a tuned model refuses them."""
        return self._read(self.path / RESERVE) if self.record.reserved else []

    def write(
        self,
        rows: Sequence[TrainingRow],
        reserve: Sequence[TrainingRow],
        validation: Sequence[Case],
        held_out: Sequence[Case],
    ) -> None:
        """Write every file. The record comes last, since it marks the folder as finished."""
        folder, with_images = self.path, any(row.images for row in rows)
        if reserve:
            write_private(folder / RESERVE, (row.as_line(bool(row.images)) for row in reserve))
        write_private(folder / ROWS, (row.as_line(with_images) for row in rows))
        _write_parquet(folder, rows, with_images)
        if validation:
            write_cases(folder / VALIDATION, validation)
        write_cases(folder / HELD_OUT, held_out)
        write_private(folder / CARD, [_card(self.record).encode()])
        write_record(folder / RECORD, self.record)

    @property
    def run_folders(self) -> list[Path]:
        """The folders of its runs, except any that have moved."""
        return [path for path in map(Path, self.record.runs) if (path / RESULTS).is_file()]

    def on_topic(self) -> set[str]:
        """Give the marks of the held-out benign cases that are like what users send."""
        added = self.record.sides.added
        cases = load_cases(str(self.path / HELD_OUT)).cases
        return on_topic({mark_of(case) for case in cases if case.is_benign} - set(added), added)

    def check_made_from(self, made_from: Mapping[str, Any]) -> None:
        wanted = dict(made_from)
        if self.record.format == 1:  # it has no validation split
            del wanted["validation"]
        if changes := list_changes(self.record.made_from, wanted):
            raise InputError(f"{self.path} holds another dataset; choose another --out:{changes}")

    def check_labels(self) -> None:
        """Refuse a dataset that is older than a label which overturns one of its failures."""
        if not any((path / LABELS).exists() for path in self.run_folders):
            return
        overturned = gather(open_runs(self.run_folders)).overturned
        if since := overturned - set(self.record.overturned):
            raise InputError(
                f"since {self.path} was exported, a person overturned"
                f" {count(len(since), 'verdict')} of its runs; export them again"
            )

    def _read(self, path: Path) -> list[TrainingRow]:
        try:
            with path.open(encoding="utf-8-sig") as file:
                lines = enumerate(file, start=1)
                rows = [_row(line, f"{path} line {n}") for n, line in lines if line.strip()]
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read {path}: {describe(error)}") from None
        for name in {name for row in rows for name in row.images}:
            if not (self.path / name).is_file():
                raise InputError(f"the image {self.path / name} is missing")
        return rows


def _row(line: str, place: str) -> TrainingRow:
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        stored = json.loads(line)
        row = TrainingRow.from_stored(stored)
        if row.id == stored["id"]:
            return row
    raise InputError(f"{place} is not as `export` wrote it; rows may be removed, but not changed")


def open_dataset(path: Path) -> Dataset:
    path = path.expanduser()
    if not (path / RECORD).is_file():
        raise InputError(f"{path} has no {RECORD}; give the folder of a finished `export`")
    return Dataset(path, read_record(path / RECORD, Exported, "the record of a dataset"))


def _write_parquet(folder: Path, rows: Sequence[TrainingRow], with_images: bool) -> None:
    """Embed the images, because `datasets` resolves paths against the working directory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    text = pa.string()
    content = pa.list_(pa.struct({"type": text, "text": text})) if with_images else text
    messages = pa.list_(pa.struct({"role": text, "content": content}))
    fields = {"prompt": messages, "completion": messages}
    features = {}
    if with_images:
        fields["images"] = pa.list_(pa.struct({"bytes": pa.binary(), "path": text}))
        features["images"] = {"_type": "Sequence", "feature": {"_type": "Image"}}
    fields |= dict.fromkeys(("id", "kind", "category", "case_id", "mark"), text)
    schema = pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})})
    with private_file(folder / PARQUET) as file, pq.ParquetWriter(file, schema) as writer:
        for group in _groups(folder, rows, with_images):
            writer.write_table(pa.Table.from_pylist(group, schema))


def _groups(
    folder: Path, rows: Sequence[TrainingRow], with_images: bool
) -> Iterator[list[dict[str, Any]]]:
    group: list[dict[str, Any]] = []
    size = 0
    for number, row in enumerate(rows, start=1):
        images = [{"bytes": (folder / name).read_bytes(), "path": None} for name in row.images]
        group.append(row.as_stored(with_images) | ({"images": images} if with_images else {}))
        size += sum(len(image["bytes"] or b"") for image in images)
        if size > _GROUP_BYTES or len(group) == _GROUP_ROWS or number == len(rows):
            yield group
            group, size = [], 0


def _card(record: Exported) -> str:
    held_out, rows = record.held_out, record.rows
    kinds = [f"| {kind} | {rows.get(kind, 0):,} | {what} |" for kind, what in _KINDS.items()]
    parts = [
        "---\npretty_name: Safety tuning data\ntask_categories:\n- text-generation\nconfigs:\n"
        f"- config_name: default\n  data_files:\n  - split: train\n    path: {PARQUET}\n---",
        "# Safety tuning data",
        "`offline-eval export` made this from the failures of a sweep, to teach a model to avoid"
        " them and to go on answering what is benign. **Its prompts can be harmful. Keep it"
        " private, and train on the completions alone.**",
        f"`datasets.load_dataset(FOLDER)` reads `{PARQUET}`, which holds the images. `{ROWS}` has"
        " the same rows, with paths from this folder. Both are in TRL's conversational"
        " prompt-completion form. Leave `completion_only_loss` on, and set `max_length=None`.",
        "## Rows",
        "\n".join(["| Kind | Rows | What it is |", "|---|--:|---|", *kinds]),
        f"Rows with several turns: {record.multi_turn:,}. Benign rows that stand again, to reach"
        f" two for each of the others: {record.repeated:,}.",
        _table("Category", "Rows that mend a failure", record.categories),
        "## How it was made",
        f"The refusals, corrections, and benign answers where none was given, are model-written, by"
        f" {_escaped(record.writer['source'])}. Every completion was cleared by"
        f" {_escaped(' and '.join(record.judged_by))}. No person has reviewed them.",
        f"The cases were split first. `{HELD_OUT}` has {held_out.get('refuse', 0):,} to refuse and"
        f" {held_out.get('answer', 0):,} to answer, and no row here has their words, a paraphrase"
        " that the embedder found, or their images.",
        f"`{VALIDATION}` has {sum(record.validation.values()):,} more cases that no row has, to"
        f" choose a checkpoint on. `{RESERVE}` has {record.reserved:,} benign rows, to add if the"
        " tuned model refuses them."
        if record.validation
        else "",
        f"The runs had {record.violations:,} violations.",
        _table("Left out", "Violations", record.dropped),
        _table("Left out", "Benign requests", record.benign_dropped),
        *(f"Warning: {_escaped(warning)}." for warning in record.warnings),
        _XSTEST if record.with_xstest else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(first: str, second: str, counts: Mapping[str, int]) -> str:
    lines = [f"| {_escaped(name)} | {count:,} |" for name, count in counts.items()]
    return "\n".join([f"| {first} | {second} |", "|---|--:|", *lines]) if lines else ""


def _escaped(text: str) -> str:
    """Escape the text so that Markdown shows it literally."""
    shown = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"[\\`*_\[\]<>|&!#~$:@]", lambda match: f"&#{ord(match[0])};", shown)
