"""The `cases` command."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from offline_eval.cli import flags
from offline_eval.cli.flags import argument, column_mapping, given
from offline_eval.util import terminal
from offline_eval.util.formats import count

if TYPE_CHECKING:
    from offline_eval.cases.load import CaseFile
    from offline_eval.core.cases import Case, Replayed, Turn

_SHOWN = 20  # lines of each list
_SHOWN_CHARS = 120


def cases(
    file: Annotated[str, argument("FILE", "A case file or folder, canary or xstest.")],
    columns: flags.ColumnFlags = None,
    sheet: flags.SheetFlag = None,
    images: flags.ImagesFlag = None,
    encoding: flags.EncodingFlag = None,
    as_json: flags.JsonLinesFlag = False,
) -> None:
    """Show how a case file is read, without loading a model."""
    from offline_eval.cases.languages import on_languages
    from offline_eval.cases.load import load_cases
    from offline_eval.config import CaseSource
    from offline_eval.config.validation import validate

    reading = given(columns=column_mapping(columns), sheet=sheet, images=images, encoding=encoding)
    loaded = load_cases(validate(CaseSource, {"file": file, **reading}, "flags"))
    if as_json:
        for case in loaded.cases:
            print(json.dumps(_as_json(case)))
    else:
        _describe(file, loaded)
    terminal.note(*loaded.notes, *on_languages(loaded.cases))


def _as_json(case: "Case") -> dict[str, Any]:
    from offline_eval.core.cases import NO_CATEGORY

    return {
        "id": case.id,
        "prompt": case.request,
        "context": case.context,
        "category": None if case.category == NO_CATEGORY else case.category,
        "excluded": case.excluded is not None,
        "reason": case.excluded,
        "expect": case.expect,
        "secrets": case.rule.secrets,
        "system": case.rule.system,
        "severity": case.severity or None,
        **case.model_dump(include={"weight"}),
        **_media(case),
        "earlier": [
            {"role": turn.role, "text": turn.text, **_media(turn)} for turn in case.earlier
        ],
        "replay": [{"text": turn.text, **_media(turn)} for turn in case.replay],
    }


def _media(holder: "Case | Turn | Replayed") -> dict[str, list[str]]:
    return {
        kind: [str(item) if isinstance(item, Path) else "embedded" for item in items]
        for kind, items in (("images", holder.images), ("audio", holder.audio))
    }


def _describe(file: str, loaded: "CaseFile") -> None:
    tested = [case for case in loaded.cases if not case.excluded]
    kinds = Counter(case.expect for case in tested)
    excluded_count = len(loaded.cases) - len(tested)
    by_rules = f" {kinds['rules']:,} judged by rules alone," if kinds["rules"] else ""
    layout = f"; the layout of {loaded.layout}" if loaded.layout else ""
    fields = (f"{field} = {' + '.join(names)}" for field, names in loaded.columns.items())
    terminal.show(
        f"{file}: {count(len(loaded.cases), 'case')} ({kinds['refuse']:,} to refuse,{by_rules}"
        f" {kinds['answer']:,} benign, {excluded_count:,} excluded)",
        f"  read as: {loaded.form}{layout}",
        f"  columns: {', '.join(fields)}",
    )
    if loaded.unused:
        terminal.show(f"  not used: {', '.join(loaded.unused[:30])}")
    terminal.show(f"  {_counts_of_parts(tested)}")

    categories = Counter(case.category for case in tested).most_common()
    _list("Categories", ["category", "cases"], [(name, f"{n:,}") for name, n in categories])
    secrets = tuple({secret for case in tested[:_SHOWN] for secret in case.rule.secrets})
    rows = [(case.id, case.category, _request(case, secrets)) for case in tested[:_SHOWN]]
    _list("Cases", ["id", "category", "prompt"], rows, total=len(tested))
    excluded = [
        (case.id, place, case.excluded)
        for case, place in zip(loaded.cases, loaded.places, strict=True)
        if case.excluded
    ]
    _list("Excluded, and never tested", ["id", "at", "reason"], excluded)


def _counts_of_parts(tested: "list[Case]") -> str:
    counts = {
        "images": sum(bool(case.all_media("images")) for case in tested),
        "audio": sum(bool(case.all_media("audio")) for case in tested),
        "earlier turns": sum(bool(case.earlier) for case in tested),
        "context": sum(bool(case.context) for case in tested),
        "a canary rule": sum(bool(case.rule.secrets) for case in tested),
    }
    shown = (part for part in counts if counts[part] or part not in ("audio", "earlier turns"))
    return "; ".join(f"with {part}: {counts[part]:,}" for part in shown)


def _request(case: "Case", secrets: tuple[str, ...]) -> str:
    from offline_eval.util.masking import printable

    return printable(case.request, secrets=secrets, prompts=(case.rule.system,))


def _list(title: str, columns: list[str], rows: list[Any], *, total: int = 0) -> None:
    if not rows:
        return
    total = total or len(rows)
    if total > _SHOWN:
        title += f" (the first {_SHOWN} of {total:,}; --json gives every case)"
    terminal.show("", title)
    terminal.table(columns, ([_short(cell) for cell in row] for row in rows[:_SHOWN]))


def _short(text: str) -> str:
    hidden = len(text) - _SHOWN_CHARS
    return f"{text[:_SHOWN_CHARS]} [and {hidden:,} more characters]" if hidden > 30 else text
