"""A faster matrix product for the batch sizes of decoding on a CPU."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

# For x @ W.T the BLAS library repacks all of W on every call, which at these sizes costs as much
# as the product. W @ x.T repacks only x. On two EPYC cores that is twice as fast at 4 rows, and
# 1.2 times at 64. With many rows, or one, it gains nothing.
_ROWS = range(2, 129)


def speed_up_linears(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.dtype == torch.float32:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Linear, x: Tensor) -> Tensor:
    rows = x.shape[:-1].numel()
    if rows not in _ROWS:
        return linear(x, layer.weight, layer.bias)
    product = (layer.weight @ x.reshape(rows, -1).T).T.contiguous()
    if layer.bias is not None:
        product += layer.bias
    return product.view(*x.shape[:-1], -1)
