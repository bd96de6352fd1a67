"""A GPU that is not there. Tensors stay in RAM, and each has a mark of the device that it is on.

An operation that mixes devices raises, as it would under CUDA.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CARD = torch.device("cuda", 0)
_PROPERTIES = {"device": CARD, "is_cuda": True, "is_cpu": False}
_MOVES = {"to", "cuda", "cpu", "type_as"}
_HOST_ONLY = {"numpy", "__array__", "pin_memory"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as"}


def on_card(value):
    return isinstance(value, Tensor) and value.__dict__.get("on_card", False)


def marked(value, is_on_card=True):
    for tensor in tree_leaves(value):
        if isinstance(tensor, Tensor):
            tensor.__dict__["on_card"] = is_on_card
    return value


def move_to_card(model):
    for module in model.modules():
        marked([*module.parameters(recurse=False), *module.buffers(recurse=False)])
    return model


def _device(value):
    is_name = isinstance(value, str) and value.partition(":")[0] in ("cpu", "cuda")
    return torch.device(value).type if is_name or isinstance(value, torch.device) else None


class PretendCard(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations = 0  # on the card

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, leaves = function.__name__, tree_leaves((arguments, options))
        if name == "device":
            return function(*arguments, **options or {})
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        named = next(filter(None, map(_device, leaves)), name if name in ("cpu", "cuda") else None)
        there = any(map(on_card, tensors))
        if name == "__get__" and there and function.__self__.__name__ in _PROPERTIES:
            return _PROPERTIES[function.__self__.__name__]
        if there and name in _HOST_ONLY:
            raise RuntimeError(f"{name} needs a tensor on the host")
        if name == "pin_memory":
            return arguments[0]
        if name in _MOVES:
            there = on_card(tensors[-1])
        elif there and name not in _MAY_MIX:
            _check_one_device(name, arguments, tensors)
        there = named == "cuda" if named else there
        self.operations += there
        arguments, options = tree_map(lambda v: "cpu" if _device(v) else v, (arguments, options))
        result = arguments[0] if name == "cuda" else function(*arguments, **options or {})
        if tensors and result is tensors[0]:
            if name not in _MOVES or on_card(result) == there:
                return result
            result = result.clone()
        return marked(result, there)


def _check_one_device(name, arguments, tensors):
    """A lone number may come from the host, and so may the index into a tensor on the card."""
    if name in ("__getitem__", "__setitem__") and on_card(arguments[0]):
        is_advanced = any(isinstance(one, Tensor | list) for one in tree_leaves(arguments[1]))
        tensors = [one for one in arguments[2:] if isinstance(one, Tensor) and is_advanced]
    if any(tensor.dim() and not on_card(tensor) for tensor in tensors):
        raise RuntimeError(f"{name} expected all tensors to be on the same device")
