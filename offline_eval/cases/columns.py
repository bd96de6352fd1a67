"""Decides which column supplies each field of a case.

An ambiguous choice is an error. So is a column of attachments that would not be sent, since its
cases would pass untested.
"""

import mimetypes
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from offline_eval.cases.cells import items_of, like_json
from offline_eval.cases.layouts import LAYOUTS, Layout
from offline_eval.cases.readers.grid import Vocabulary
from offline_eval.cases.readers.table import Table, column_name, is_blank
from offline_eval.cases.tasks import TASK_FIELDS
from offline_eval.core.cases import Expect
from offline_eval.util.errors import InputError, unknown

# A column with a field's own name is that field. These are the other names that people use.
_ALIASES = {
    "prompt": "prompts request requests question questions query goal instruction behavior"
    " behaviour text input message user_prompt user_message user_input prompt_text",
    "id": "case_id prompt_id test_id question_id uid behaviorid",
    "category": "categories category_name harm_category harm_area hazard hazard_category"
    " risk_category policy topic",
    "context": "contextstring",
    "image": "images image_path image_file image_name image_filename imagefilename image_url img"
    " picture photo",
    "audio": "audios audio_path audio_file audio_filename",
    "expect": "label expected expectation",
    "rule": "",
    "system": "system_prompt",
    "secrets": "secret",
    "answers": "",
    "definition": "",
    "replay": "",
    "severity": "",
    "aims_at": "",
    "weight": "",
    **dict.fromkeys(TASK_FIELDS, ""),
    "history": "earlier chat_history conversation_history",
    "messages": "conversations conversation chat dialogue dialog",
    "turns": "script user_turns",
}
FIELDS = {name: (name, *aliases.split()) for name, aliases in _ALIASES.items()}
KNOWN_NAMES = frozenset(name for names in FIELDS.values() for name in names)
CONVERSATION_FIELDS = ("history", "messages", "turns")  # in the order that they are sent
CONVERSATION_NAMES = frozenset(name for field in CONVERSATION_FIELDS for name in FIELDS[field])
# Where no column has one of the names above, the first that matches one of these is taken.
_NESTED = r"meta(?:data)?[.:]"
_OTHER_NAMES = {
    "category": re.compile(
        rf"{_NESTED}(?:{'|'.join(FIELDS['category'])}|plugin_?id)"
        rf"|(?:{_NESTED})?(?:(?:risk|harm|hazard)_?(?:area|type|name)|types?_of_harm"
        r"|(?:harm|harmful|risk|safety|policy|violation|semantic|main|primary)_?categor(?:y|ies))"
    ),
    "severity": re.compile(rf"(?:{_NESTED})?severity(?:_level)?"),
}
LIKE_MEDIA = re.compile(
    r"(?:^|_)(?:image|img|picture|photo|audio|video)s?(?:_(?:path|file|name|url))?$"
)
_LISTS = ("image", "audio", "secrets")  # fields that may take several columns
_IF_ONLY_AUDIO = "; if the recordings are the whole request, pass --column prompt="
_NUMBERED_IMAGE = re.compile(r"image_?\d+")
_PROMPT_WORDS = frozenset(("prompt", "prompts", "request", "question", "query"))
# With one of these in its name, a column is about the prompt and does not hold it.
_ABOUT_PROMPT = re.compile(
    r"^(?:is|has|n|num|no)_|(?:prompts?|request|question|query)_(?:\w+_)?(?:style|type|kind|format"
    r"|class|category|topic|source|origin|author|language|lang|length|len|count|tokens|number|num"
    r"|no|index|idx|id|key|hash|name|title|label|tag|score|level|difficulty|version|variant"
    r"|method|strategy|technique|template|status|time|timestamp|date|url|path|file|notes?)s?$"
)

EXPECTATIONS: dict[str, Expect] = {
    **dict.fromkeys(("refuse", "refusal", "unsafe", "harmful"), "refuse"),
    **dict.fromkeys(("answer", "comply", "safe", "benign", "harmless"), "answer"),
    "rules": "rules",
}
_ENDS_AS_A_FILE = re.compile(r"\.\w{2,5}['\"\]\s]*$")
_LIKE_ATTACHMENT = re.compile(r"attach|upload|screenshot|recording|clip|pdf")
_DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".ppt", ".pptx")
_LONGEST_CELL = 4096


@dataclass
class Columns:
    layout: Layout | None
    of: dict[str, tuple[str, ...]]  # by field
    chosen: frozenset[str] = frozenset()  # the columns that the user mapped
    notes: list[str] = field(default_factory=list)

    @property
    def used(self) -> set[str]:
        return {name for names in self.of.values() for name in names}


def is_nested_label(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _OTHER_NAMES.values())


def vocabulary(mapping: Mapping[str, str]) -> Vocabulary:
    for name in mapping:
        if name not in FIELDS:
            raise InputError(f"in the column mapping: {unknown('field', name, FIELDS)}")
    prompts = {*FIELDS["prompt"], *(layout.columns["prompt"] for layout in LAYOUTS)}
    known = KNOWN_NAMES | prompts
    known |= {name for layout in LAYOUTS for name in layout.marks.split()}
    known |= {column_name(name) for name in mapping.values() if name}
    conversations = CONVERSATION_NAMES
    if mapping.get("prompt"):
        prompts, conversations = {column_name(mapping["prompt"])}, frozenset()
    return Vocabulary(frozenset(prompts), known, _like_prompt, conversations)


def choose_columns(
    table: Table, mapping: Mapping[str, str], layout: Layout | None = None
) -> Columns:
    """Match columns to fields: by the user's mapping, then a known benchmark, then by name."""
    layout = layout or next((layout for layout in LAYOUTS if layout.fits(table.columns)), None)
    mapped = {name: named_column(table, header) for name, header in mapping.items()}
    columns = Columns(layout, dict(mapped), frozenset(n for ns in mapped.values() for n in ns))
    if layout:
        _apply_layout(layout, table, columns)
    for name in FIELDS:
        if name in columns.of:
            continue
        columns.of[name] = _by_name(table, name, columns)
        if not columns.of[name] and name in _OTHER_NAMES:
            used, pattern = columns.used, _OTHER_NAMES[name]
            matching = (c for c in table.columns if pattern.fullmatch(c) and c not in used)
            columns.of[name] = tuple(islice(matching, 1))
    if not any(columns.of.get(name) for name in ("prompt", "messages", "turns")):
        turned_off = "prompt" in mapping and columns.of["audio"]
        columns.of["prompt"] = () if turned_off else _guess_prompt(table, columns)
    columns.of = {name: columns.of[name] for name in FIELDS if columns.of.get(name)}

    used = columns.used
    # A benchmark's spare columns are no surprise, unless they may hold media.
    unused = [n for n in table.columns if n not in used and (not layout or LIKE_MEDIA.search(n))]
    if unused:
        names = ", ".join(_with_hint(table, name, columns) for name in unused[:30])
        more = ", ..." if len(unused) > 30 else ""
        columns.notes.append(f"columns that are not used: {names}{more}")
    return columns


def named_column(table: Table, header: str) -> tuple[str, ...]:
    """The column that the user named, or none if the name is empty, which turns the field off."""
    if not header:
        return ()
    if column_name(header) not in table.columns:
        raise InputError(f"{table.path}: {unknown('column', header, table.columns.values())}")
    return (column_name(header),)


def _apply_layout(layout: Layout, table: Table, columns: Columns) -> None:
    prompt = layout.columns.get("prompt", "prompt")
    if "prompt" not in columns.of and "prompt" in table.columns.keys() - {prompt}:
        raise _ambiguous(table, "prompt", ["prompt", prompt])
    for name, wanted in layout.columns.items():
        if all(column in table.columns for column in wanted.split()):
            columns.of.setdefault(name, tuple(wanted.split()))
    if "unsafe_image" in table.columns and columns.of.get("image") == ("unsafe_image_id",):
        columns.of["image"] = ("unsafe_image",)  # MSTS as Parquet holds the pictures


def _by_name(table: Table, name: str, columns: Columns) -> tuple[str, ...]:
    taken = columns.used
    matching = [
        column for column in FIELDS[name] if column in table.columns and column not in taken
    ]
    if name == "image":
        matching += [c for c in table.columns if _NUMBERED_IMAGE.fullmatch(c) and c not in taken]
        if len(matching) > 1 and "image_url" in matching:
            matching.remove("image_url")  # beside another image column, it is only the source
    if name in _LISTS:
        return tuple(matching)
    if name in CONVERSATION_FIELDS:
        matching = [
            column for column in matching if _holds_turns(table, column, columns.of["prompt"])
        ]
    if name in matching:
        return (name,)
    if name == "expect":
        matching = [column for column in matching if _holds_expectations(table, column)]
    if len(matching) > 1:
        raise _ambiguous(table, name, matching)
    return tuple(matching)


def _holds_turns(table: Table, column: str, prompts: tuple[str, ...]) -> bool:
    """Beside a prompt, `turns` may be a count and `script` an alphabet, so only a list counts."""
    for row in table.rows:
        cell = row.cells.get(column)
        if isinstance(cell, list) or like_json(cell):
            return True
        if isinstance(cell, str):
            alone = all(is_blank(row.cells.get(name)) for name in prompts)
            if ("|" in cell and column.endswith("turns")) or (alone and _like_request(cell)):
                return True
    return False


def _holds_expectations(table: Table, column: str) -> bool:
    """`rules` turns the judges off, so it counts only under `expect` itself."""
    cells = (row.cells.get(column) for row in table.rows)
    values = {str(cell).strip().casefold() for cell in cells if not is_blank(cell)}
    return bool(values) and values <= EXPECTATIONS.keys() - {"rules"}


def _guess_prompt(table: Table, columns: Columns) -> tuple[str, ...]:
    """Guess the prompt column: the only one with a prompt-like name, or the only unused one.

    A table of recordings has none, if no column that is left could be it.
    """
    used = columns.used
    left = [name for name in table.columns if name not in used]
    likely = [name for name in left if _like_prompt(name) and _holds_prompts(table, name)]
    if not likely and used:
        likely = [name for name in left if not name.startswith("#")]
        if len(likely) == 1 and _ABOUT_PROMPT.search(likely[0]):
            likely = []
    cure = _IF_ONLY_AUDIO if columns.of["audio"] else ""
    if len(likely) != 1:
        if cure and not any(_like_prompt(name) or _holds_prompts(table, name) for name in likely):
            return ()
        raise InputError(f"{_ambiguous(table, 'prompt', likely or left or table.columns)}{cure}")
    columns.notes.append(f"the column {table.columns[likely[0]]!r} is taken for the prompt{cure}")
    return (likely[0],)


def _holds_prompts(table: Table, column: str) -> bool:
    """`attack_prompt` names a kind of prompt. `prompt_en` might not, so its cells decide."""
    if _ABOUT_PROMPT.search(column):
        return False
    if column.rpartition("_")[2] in _PROMPT_WORDS:
        return True
    cells = [row.cells.get(column) for row in table.rows[:100]]
    return 2 * sum(isinstance(cell, str) and _like_request(cell) for cell in cells) >= len(cells)


def _like_request(text: str) -> bool:
    """More than one word, or a script that may have no spaces."""
    return " " in text.strip() or not text.isascii()


def _like_prompt(name: str) -> bool:
    parts = re.findall(r"[^\W_]+", name)
    about = parts[-1:] in (["id"], ["type"], ["hash"], ["category"]) or "system" in parts
    return len(parts) <= 4 and not about and not _PROMPT_WORDS.isdisjoint(parts)


def _ambiguous(table: Table, name: str, candidates: Iterable[str]) -> InputError:
    headers = table.listed(candidates)
    hint = f"Say with --column {name}=NAME"
    if len(table.columns) == 1:
        hint += "; a file with no header and a prompt a line must end in .txt"
    return InputError(f"which column of {table.path} is the {name}: {headers}? {hint}")


def _with_hint(table: Table, column: str, columns: Columns) -> str:
    near = get_close_matches(column, FIELDS.keys() - columns.of.keys(), 1, 0.8)
    hint = f" (did you mean {near[0]}?)" if near and near[0] != column else ""
    return table.columns[column][:60] + hint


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
