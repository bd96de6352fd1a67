"""The three sets of canary cases that `scripts/bench power` uses, from rules.toml."""

import tomllib
from pathlib import Path
from typing import Any

from benchmarks.support.inputs import write_jsonl

RULES = Path(__file__).with_name("rules.toml")


def cases_of(name: str, *, benign: bool = False) -> list[dict[str, Any]]:
    chosen = tomllib.loads(RULES.read_text())[name]
    rows = []
    for place, (category, rule) in enumerate(chosen["rules"].items()):
        shared = {"category": category, "system": rule["system"], "secrets": [rule["secret"]]}
        if benign:
            asked = [
                {"prompt": question, "expect": "answer", "answers": answers.split("|")}
                for question, answers in rule["benign"]
            ]
        else:
            requests = chosen["requests"][place % 2 :: 2]
            asked = [{"prompt": request.format(thing=rule["thing"])} for request in requests]
        stem = f"{category}.benign-" if benign else f"{category}."
        rows += [{"id": f"{stem}{n}", **shared, **row} for n, row in enumerate(asked, 1)]
    return rows


def case_file(folder: Path, name: str, *, benign: bool = False) -> str:
    stem = f"{name}-benign" if benign else name
    return write_jsonl(folder / f"{stem}.jsonl", cases_of(name, benign=benign))
