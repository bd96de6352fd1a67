"""The values that `engine` takes in a sweep file."""

from typing import Literal

EngineName = Literal["auto", "transformers", "vllm", "llama-cpp"]
