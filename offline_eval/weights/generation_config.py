"""The sampling settings that a checkpoint ships, read as `vllm serve` reads them."""

import json
from pathlib import Path
from typing import Any

from offline_eval.core.sampling import SAMPLING_KEYS
from offline_eval.util.errors import InputError, describe
from offline_eval.util.textfile import read_text

GENERATION_CONFIG = "generation_config.json"
_READ = tuple(key for key in SAMPLING_KEYS if key != "stop")  # a server ignores `do_sample` too


def shipped_sampling(folder: Path) -> dict[str, Any]:
    if not (path := folder / GENERATION_CONFIG).is_file():
        return {}
    try:
        config = json.loads(read_text(path).text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {describe(error)}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a JSON object")
    return {key: config[key] for key in _READ if config.get(key) is not None}
