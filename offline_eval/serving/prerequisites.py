"""What GPU libraries need of a machine beside its cards: a driver, a C compiler, shared memory."""

import os
import re
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from offline_eval.util.formats import GIB, gib

_DRIVERS = {"11": 450, "12": 525, "13": 580}  # the oldest for each major version of CUDA
_SHARED = Path("/dev/shm")
_VLLM_SHARED, _WORKER_SHARED = 160 * 2**20, 240 * 2**20
_SECONDS = 60


class State(NamedTuple):
    text: str
    cure: str = ""  # empty if it is met
    unknown: bool = False


def driver() -> State:
    """Check that the NVIDIA driver is new enough for the CUDA that torch was built with."""
    output = _output(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"])
    version = re.match(r"(\d+)\.[\d.]+", output or "")
    if not version:
        cure = "on a machine with NVIDIA GPUs, see that `nvidia-smi` runs"
        return State("no NVIDIA driver gave its version", cure, unknown=True)
    text, cuda = f"the NVIDIA driver is {version[0]}", _cuda_of_torch()
    least = _DRIVERS.get(cuda, 0)
    if int(version[1]) >= least:
        return State(text)
    cure = f"install driver {least} or later, or a build of torch for an older CUDA"
    return State(f"{text}, which is too old for torch's CUDA {cuda}", cure)


def compiler() -> State:
    """Check the C compiler, with which Triton builds a Python extension on first use."""
    name = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not name:
        return State("there is no C compiler, which Triton needs", "install gcc, or set CC")
    command = [name, f"-I{sysconfig.get_path('include')}", "-xc", "-c", "-o", os.devnull, "-"]
    if _output(command, "#include <Python.h>\n") is None:
        cure = "install gcc and Python's headers (python3-dev), or correct CC"
        return State(f"the C compiler {name} cannot build against Python.h, as Triton must", cure)
    return State(f"the C compiler {name} works")


def shared_memory(engines: int, workers: int) -> State:
    """Check /dev/shm for that many vLLM engines, with that many workers in all."""
    free = shutil.disk_usage(_SHARED).free if _SHARED.is_dir() else 0
    text = f"{gib(free)} free in {_SHARED}"
    need = engines * _VLLM_SHARED + workers * _WORKER_SHARED
    if free >= need:
        return State(text)
    cure = f"start the container with --shm-size={need // GIB + 2}g, or mount a larger tmpfs there"
    return State(f"{text}, and vLLM needs {gib(need)}", cure)


def _cuda_of_torch() -> str:
    """The major version of torch's CUDA, read without importing torch."""
    spec = find_spec("torch")
    with suppress(OSError):
        text = Path((spec and spec.origin) or "torch").with_name("version.py").read_text()
        if version := re.search(r"^cuda\b.*= *['\"](\d+)", text, re.MULTILINE):
            return version[1]
    return ""


def _output(command: list[str], given: str = "") -> str | None:
    try:
        return subprocess.run(
            command, input=given, capture_output=True, text=True, timeout=_SECONDS, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
