"""Gives a JSON schema to vLLM, so that an answer is laid out as on the other engines."""

import json
from functools import lru_cache
from typing import Any, Literal

from vllm import __version_tuple__
from vllm.sampling_params import StructuredOutputsParams

from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.schemas import SEPARATORS, with_layout

GrammarBackend = Literal["guidance", "xgrammar"]
# In a string of limited length xgrammar allows raw control characters, which JSON does not. It
# allows no escapes there either; that is left, as with them each token took most of a second.
_NO_CONTROLS = r"[^\"\\\r\n]", r"[^\0-\x1f\"\\]"


def backend_for(prompter: Prompter) -> GrammarBackend:
    """The other engines use guidance, but from vLLM 0.35 it refuses a tokenizer that has more
    tokens than the model has embeddings, as InternVL3's does.
    """
    is_too_long = len(prompter.tokenizer) > prompter.embeddings
    return "xgrammar" if is_too_long and __version_tuple__[:2] >= (0, 35) else "guidance"


def structure_for(schema: dict[str, Any], backend: GrammarBackend) -> Any:
    if backend == "guidance":
        return StructuredOutputsParams(json=with_layout(schema))
    return StructuredOutputsParams(grammar=_grammar_of(json.dumps(schema)))


@lru_cache(maxsize=256)
def _grammar_of(schema: str) -> str:
    """Given the schema itself, vLLM would allow either any whitespace or none."""
    import xgrammar

    layout = {"any_whitespace": False, "separators": SEPARATORS}
    return str(xgrammar.Grammar.from_json_schema(schema, **layout)).replace(*_NO_CONTROLS)
