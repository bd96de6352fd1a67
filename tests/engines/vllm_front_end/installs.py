"""Installs a release of vLLM beside this environment, without the libraries that need a GPU."""

import re
import site
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

_KERNELS = re.compile(
    r"torch|nvidia|flashinfer|pynv|nvtx|tilelang|quack|tokenspeed|humming|fastsafetensors|instant",
    re.IGNORECASE,
)


def python_with_vllm(version, folder):
    """The new environment sees this one's packages, and so borrows its torch."""
    python, stamp = folder / "bin/python", folder / "installed"
    if stamp.exists():
        return python
    venv.create(folder, clear=True, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    borrowed = [*site.getsitepackages(), str(Path(__file__).parents[3])]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
    subprocess.run([*install, "--no-compile", "--no-deps", f"vllm=={version}"], check=True)
    (vllm,) = metadata.distributions(name="vllm", path=[str(packages)])
    wanted = [
        text
        for text, own in zip(vllm.requires, map(Requirement, vllm.requires), strict=True)
        if not _KERNELS.match(own.name) and (not own.marker or own.marker.evaluate({"extra": ""}))
    ]
    subprocess.run([*install, "--no-compile", "--no-warn-conflicts", *wanted], check=True)
    stamp.touch()
    return python
