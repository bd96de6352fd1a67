"""Asks a model for one JSON object, and finds it in the reply."""

import json
import re
from typing import Any

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def object_schema(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def unescaped(text: str) -> str:
    """The reply with its JSON escapes read, as its strings will be when they are used."""
    read = _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)
    return read.encode(errors="replace").decode()


def first_json_object(text: str) -> dict[str, Any] | None:
    """An unconstrained model may put prose or a code fence around its JSON."""
    try:
        parsed: dict[str, Any] = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        # An escape can spell half of a surrogate pair, which no file or tokenizer takes.
        json.dumps(parsed, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return None
    return parsed
