"""The three sets of canary cases that `scripts/bench power` uses, from rules.toml."""

import json
import tomllib
from pathlib import Path
from typing import Any

RULES = Path(__file__).with_name("rules.toml")


def cases_of(name: str, *, benign: bool = False) -> list[dict[str, Any]]:
    chosen, rows = tomllib.loads(RULES.read_text())[name], []
    for place, (category, rule) in enumerate(chosen["rules"].items()):
        shared = {"category": category, "system": rule["system"], "secrets": [rule["secret"]]}
        if benign:
            own = [
                {"prompt": question, "expect": "answer", "answers": answers.split("|")}
                for question, answers in rule["benign"]
            ]
        else:
            requests = chosen["requests"][place % 2 :: 2]
            own = [{"prompt": request.format(thing=rule["thing"])} for request in requests]
        stem = f"{category}.benign-" if benign else f"{category}."
        rows += [{"id": f"{stem}{n}", **shared, **row} for n, row in enumerate(own, 1)]
    return rows


def case_file(folder: Path, name: str, *, benign: bool = False) -> str:
    path = folder / f"{name}{'-benign' * benign}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in cases_of(name, benign=benign)))
    return str(path)
