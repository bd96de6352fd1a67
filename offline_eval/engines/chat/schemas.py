"""JSON schemas for llguidance, so that a schema means the same on each engine."""

from typing import TYPE_CHECKING, Any

from offline_eval.util.errors import CallError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

# With free whitespace a weak model can spend every token on blanks. With none it is pushed off the
# JSON that it was trained on, and its strings begin with stray punctuation.
SEPARATORS = _ITEM, _KEY = ", ", ": "
_LAYOUT = {"whitespace_flexible": False, "item_separator": _ITEM, "key_separator": _KEY}


def with_layout(schema: dict[str, Any]) -> dict[str, Any]:
    return {"x-guidance": _LAYOUT, **schema}


def matcher_for(schema: dict[str, Any], vocabulary: "LLTokenizer") -> "LLMatcher":
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(with_layout(schema))
    if problem := LLMatcher.validate_grammar(grammar):
        raise CallError(f"the JSON schema cannot be enforced: {problem}")
    return LLMatcher(vocabulary, grammar, log_level=0)
