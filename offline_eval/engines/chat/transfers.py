"""Copies to a GPU that do not make the host wait for the work that is queued there."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def upload(values: Any, device: torch.device, dtype: Any = None) -> Tensor:
    """From a tensor, or from an array or list, which takes the NumPy `dtype`."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, dtype))
    if device.type == "cuda" and tensor.is_cpu:
        # A GPU reads page-locked memory by itself. A plain copy first drains the GPU's queue.
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)
