"""The nodes and cards that models can be put on: this machine's, or a described cluster's."""

import json
import math
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from offline_eval.engines.launch import CARD_SHARE
from offline_eval.util.errors import InputError
from offline_eval.util.formats import GIB
from offline_eval.util.memory import total_ram

_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_PROBE_SECONDS = 180
_SLICE = "MIG-"
# In a process of its own, so that the caller neither imports torch nor keeps a CUDA context.
_PROBE = """
import json, torch
def card(number):
    properties = torch.cuda.get_device_properties(number)
    try:
        free, memory = torch.cuda.mem_get_info(number)
    except RuntimeError:  # another process holds it in exclusive mode, or has filled it
        free, memory = 0, properties.total_memory
    return [properties.name, free, memory, f"GPU-{properties.uuid}"]
print(json.dumps([card(number) for number in range(torch.cuda.device_count())]))
"""
_NUMBER = r"(\d{1,6}(?:\.\d+)?)\s*(?:gi?b?)?"
_GPU_NODES = re.compile(rf"(?:([1-9]\d?)\s*x\s*)?([1-9]\d?)\s*x\s*{_NUMBER}")
_CPU_NODE = re.compile(rf"cpu\s*:\s*{_NUMBER}")


class Card(NamedTuple):
    device: str  # as CUDA_VISIBLE_DEVICES names it
    name: str
    free: float
    memory: float
    full_name: str = ""  # if `device` is a short UUID, which vLLM cannot look up
    is_exclusive: bool = False  # its compute mode admits one process

    @property
    def is_slice(self) -> bool:
        return self.device.startswith(_SLICE)

    @property
    def usable(self) -> float:
        """The bytes that engines may use. Other programs count once they fill half the reserve."""
        return max(0, min(CARD_SHARE * self.memory, self.free - (1 - CARD_SHARE) / 2 * self.memory))


class Node(NamedTuple):
    name: str
    ram: float
    cards: tuple[Card, ...] = ()
    busy: int = 0  # cards that other jobs hold
    id: str | None = None  # Ray's, where there is a choice of nodes


def this_machine(with_cards: bool) -> list[Node]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [Node(platform.node(), total_ram(), _visible_cards(visible) if with_cards else ())]


@cache
def _visible_cards(visible: str | None) -> tuple[Card, ...]:
    if visible is None:
        return read_cards(None)
    hidden = visible.strip() in ("", "-1", "NoDevFiles")
    return () if hidden else read_cards([device.strip() for device in visible.split(",")])


def has_gpu_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or any(Path(file).exists() for file in _DEVICE_FILES)


def read_cards(devices: Sequence[str] | None) -> tuple[Card, ...]:
    """Read the GPUs that torch can use. Unusable ones are an error, with no fallback to the CPU."""
    if not has_gpu_driver():
        return ()
    if devices and devices[1:] and any(device.startswith(_SLICE) for device in devices):
        return tuple(card for name in devices for card in read_cards([name]))  # CUDA shows one
    smi = shutil.which("nvidia-smi")
    env = {"CUDA_VISIBLE_DEVICES": ",".join(devices)} if devices else {}
    probe = _run([sys.executable, "-P", "-c", _PROBE], env)
    probed = json.loads(probe.stdout.splitlines()[-1]) if probe.returncode == 0 else []
    if not probed and smi and _run([smi, "-L"], {}).stdout.startswith("GPU"):
        errors = probe.stderr.strip().splitlines()[-1:] or ["it sees none"]
        raise InputError(
            f"{platform.node()} has GPUs, and torch cannot use them ({errors[0]}); install the CUDA"
            " build of torch that suits the driver, or pass --device cpu"
        )
    names = devices or [str(number) for number in range(len(probed))]
    exclusive = _exclusive_cards(smi) if smi and probed else set()
    return tuple(
        Card(device, name, free, memory, uuid if uuid.startswith(device) else "", uuid in exclusive)
        for device, (name, free, memory, uuid) in zip(names, probed, strict=False)
    )


def _exclusive_cards(smi: str) -> set[str]:
    modes = _run([smi, "--query-gpu=uuid,compute_mode", "--format=csv,noheader"], {}).stdout
    rows = (line.partition(",") for line in modes.splitlines())
    return {uuid.strip() for uuid, _, mode in rows if "exclusive" in mode.casefold()}


def _run(command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, env=os.environ | env, capture_output=True, text=True, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"the GPUs of {platform.node()} did not answer in {_PROBE_SECONDS} s; check the driver"
        ) from None


def described(text: str) -> list[Node]:
    """Parse --cluster: 8x80, 2x8x80, cpu:16, or a list of them. A GPU node's RAM is unlimited."""
    shapes: list[tuple[float, tuple[Card, ...]]] = []
    for part in text.casefold().replace("\u00d7", "x").split(","):
        gpus, cpu = _GPU_NODES.fullmatch(part.strip()), _CPU_NODE.fullmatch(part.strip())
        if gpus and float(gpus[3]):
            nodes, count, size = int(gpus[1] or 1), int(gpus[2]), float(gpus[3])
            cards = [Card(str(n), f"{size:g} GiB", size * GIB, size * GIB) for n in range(count)]
            shapes += [(math.inf, tuple(cards))] * nodes
        elif cpu:
            shapes.append((float(cpu[1]) * GIB, ()))
        else:
            raise InputError(
                f"--cluster cannot read {part.strip()!r}; give CARDSxGIB as in 8x80, or"
                " NODESxCARDSxGIB as in 2x8x80, with up to 99 of each, or cpu:GIB"
            )
    return [Node(f"node {number}", *shape) for number, shape in enumerate(shapes)]
