"""A dataset's card, as the Hugging Face tools read it."""

import re
from collections.abc import Mapping

from offline_eval.training.dataset import HELD_OUT, PARQUET, RESERVE, ROWS, VALIDATION, Exported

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


def card_of(record: Exported) -> str:
    held, rows = record.held_out, record.rows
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
        f"The cases were split first. `{HELD_OUT}` has {held.get('refuse', 0):,} to refuse and"
        f" {held.get('answer', 0):,} to answer, and no row here has their words, a paraphrase that"
        " the embedder found, or their images.",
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
    return re.sub(r"[\\`*_\[\]<>|&!#~$:@]", lambda found: f"&#{ord(found[0])};", shown)
