"""What a quantised checkpoint needs on transformers. vLLM brings its own kernels."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# Their kernels would be fetched from the hub as they run, so their weights are expanded instead.
DEQUANTISED = ("fp8", "mxfp8", "mxfp4")
EXPANDED = (*DEQUANTISED, "compressed-tensors")  # the library expands the last by itself
_PACKAGES = {
    "awq": ("gptqmodel",),
    "gptq": ("gptqmodel", "optimum"),
    "bitsandbytes": ("bitsandbytes",),
    "compressed-tensors": ("compressed-tensors",),
}
_PARTS = ("thinker_config", "text_config", "llm_config", "language_config")


def quantisation_of(config: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Its `quantization_config`, which may be in that of a part. Empty if it has none."""
    if stated := _nested(config):
        method = stated.get("quant_method") or (
            "bitsandbytes" if stated.keys() & {"load_in_4bit", "load_in_8bit"} else "unnamed"
        )
        return stated | {"quant_method": str(method).lower()}
    return {"quant_method": "modelopt"} if (folder / "hf_quant_config.json").is_file() else {}


def _nested(config: Any) -> dict[str, Any]:
    if not isinstance(config, Mapping):
        return {}
    if isinstance(stated := config.get("quantization_config"), dict) and stated:
        return stated
    return next(filter(None, (_nested(config.get(part)) for part in _PARTS)), {})


def missing_packages(method: str) -> list[str]:
    """The packages that a method lacks. For rarer methods, transformers names them itself."""
    return [name for name in _PACKAGES.get(method, ()) if not find_spec(name.replace("-", "_"))]
