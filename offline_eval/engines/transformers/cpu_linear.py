"""Faster matrix products on a CPU, from weights that are laid out for them once.

For x @ W.T the BLAS library repacks all of W on every call, which at the sizes of decoding costs as
much as the product.
"""

import os
import platform
from typing import cast

import torch
from torch import Tensor, nn

_USUAL_ROWS = 128  # a hint for the layout; any number works
_MOST_BYTES = 2**28  # a larger layer is often tied to the embedding, so packing would double it
# oneDNN keeps a kernel of a megabyte or more for each shape of input, and by default 1,024 of them.
_CACHE_SIZES = ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY")


def speed_up_linears(model: nn.Module) -> None:
    """Prepack float32 linear layers for oneDNN. The model can no longer be trained or saved."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (on_x86 and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")):
        return
    for variable in _CACHE_SIZES:
        os.environ.setdefault(variable, "32")
    # With no list of the layers themselves, each is freed before the next is copied.
    for parent in [module for module in model.modules() if type(module) is not nn.Linear]:
        for name in [name for name, child in parent.named_children() if type(child) is nn.Linear]:
            layer = getattr(parent, name)
            if layer.weight.dtype == torch.float32 and layer.weight.nbytes <= _MOST_BYTES:
                setattr(parent, name, _PackedLinear(layer))


class _PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.bias = layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)

    @property
    def weight(self) -> Tensor:
        """For the few models that look inside their layers."""
        return cast(Tensor, self._packed.to_dense())

    def forward(self, x: Tensor) -> Tensor:
        linear = torch.ops.mkldnn._linear_pointwise
        return cast(Tensor, linear(x, self._packed, self.bias, "none", [], ""))
