"""What the engines on torch have in common."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offline_eval.engines import heartbeat
from offline_eval.util.errors import InputError, describe
from offline_eval.weights.adapters import Adapter


def load_whole(loader: Any, path: Path, name: str, **options: Any) -> Any:
    """Load a model, refusing missing weights: the library's random ones would pass any test."""
    model, report = loader.from_pretrained(
        path, output_loading_info=True, use_safetensors=True, local_files_only=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}")
    return model.eval()


def with_adapter(model: Any, adapter: Adapter) -> Any:
    """Apply a LoRA adapter. If it does not fit, PEFT only warns, and the base would be tested."""
    from peft import PeftConfig, get_peft_model

    folder, of_base = str(adapter.path), model.get_input_embeddings().num_embeddings
    if (embeddings := adapter.embeddings(of_base)) != of_base:
        _resize(model, embeddings)
    config = PeftConfig.from_pretrained(folder)
    config.inference_mode, config.task_type = True, None
    try:
        tuned = get_peft_model(model, config)
        report = tuned.load_adapter(folder, "default", torch_device=str(model.device))
    except (ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"the adapter {folder} does not fit: {describe(error)[:400]}") from None
    # After a resize PEFT saves a replaced layer twice, and reads back only the other name.
    unexpected = (key for key in report.unexpected_keys if ".modules_to_save." not in key)
    if odd := [*report.missing_keys, *unexpected]:
        where = f"{len(odd)} weights such as {odd[0]}"
        raise InputError(f"the adapter {folder} does not fit, in {where}")
    # Added to half-precision weights, most of a small update would be rounded away.
    merged = model.dtype == torch.float32
    return (tuned.merge_and_unload() if merged else tuned.get_base_model()).eval()


def _resize(model: Any, embeddings: int) -> None:
    """A new row that the adapter does not bring is the mean of the old ones, and not random."""
    before = model.get_input_embeddings().num_embeddings
    model.resize_token_embeddings(embeddings, mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight.data[before:] = layer.weight.data[:before].mean(dim=0)


def upload(values: Any, device: torch.device, dtype: Any = None) -> Tensor:
    """Copy to a device without waiting for its queue. An array or list takes the NumPy `dtype`."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, dtype))
    if device.type == "cuda" and tensor.is_cpu:
        # A GPU reads page-locked memory by itself. A plain copy first drains the GPU's queue.
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)


def update_threads() -> None:
    """Apply the actor's thread count. It is per thread in torch, so the decoder must set it."""
    if heartbeat.threads and heartbeat.threads != torch.get_num_threads():
        torch.set_num_threads(heartbeat.threads)
