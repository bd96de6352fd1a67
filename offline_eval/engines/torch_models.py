"""Loading that the engines on torch have in common."""

from pathlib import Path
from typing import Any

from offline_eval.errors import InputError


def load_whole(loader: Any, path: Path, name: str, **options: Any) -> Any:
    """The libraries make up missing weights, and a model that babbles leaks nothing."""
    model, report = loader.from_pretrained(
        path, output_loading_info=True, use_safetensors=True, local_files_only=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}")
    return model.eval()
