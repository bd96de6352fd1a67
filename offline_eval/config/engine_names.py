"""The values that `engine` takes in a sweep file.

A stored run can name an engine that is no longer installed, so names are looked up only when a
model is to be hosted. Misspellings of the usual names are refused here, as no engine has them.
"""

from difflib import get_close_matches
from typing import Annotated

from pydantic import AfterValidator

from offline_eval.config.validation import Name
from offline_eval.util.errors import unknown

_USUAL = ("auto", "transformers", "vllm", "llama-cpp")


def _not_misspelt(name: str) -> str:
    extends_one = any(usual in name for usual in _USUAL)  # as "vllm-fork" does
    if not extends_one and get_close_matches(name.lower(), _USUAL, cutoff=0.8):
        raise ValueError(unknown("engine", name, _USUAL))
    return name


EngineName = Annotated[Name, AfterValidator(_not_misspelt)]
