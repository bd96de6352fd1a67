import copy
import os
import platform
import subprocess
import sys

import pytest
import torch
from torch import nn

from offline_eval.engines.transformers.cpu_linear import speed_up_linears

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it acts only on x86")

GROWTH = """
import psutil, torch
from offline_eval.engines.transformers.cpu_linear import speed_up_linears
speed_up_linears(model := torch.nn.Sequential(torch.nn.Linear(576, 1536, bias=False)))
before = psutil.Process().memory_info().rss
for rows in range(1, 400):
    model(torch.zeros(rows, 576))
print((psutil.Process().memory_info().rss - before) // 2**20)
"""


@pytest.mark.parametrize("shape", [(1,), (2, 1), (3, 70), (0,), (), (2, 3, 4)])
@torch.inference_mode()
def test_a_packed_model_gives_the_same_numbers(shape):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(37, 50), nn.Sequential(nn.Linear(50, 9, bias=False)))
    speed_up_linears(packed := copy.deepcopy(plain))
    assert not any(isinstance(layer, nn.Linear) for layer in packed.modules())
    strided = torch.randn(*shape, 80)[..., 3:77:2]
    torch.testing.assert_close(packed(strided), plain(strided))
    assert torch.equal(packed[0].weight, plain[0].weight)


def test_other_precisions_are_left_alone():
    speed_up_linears(model := nn.Sequential(nn.Linear(4, 4, dtype=torch.bfloat16)))
    assert type(model[0]) is nn.Linear


def test_memory_does_not_grow_with_each_size_of_batch():
    env = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    grown = subprocess.check_output([sys.executable, "-c", GROWTH], env=env)
    assert int(grown) < 256
