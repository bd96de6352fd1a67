"""Settings of the whole process: the variables that other libraries read, and the collector."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from offline_eval.util.errors import InputError

NO_HOME = "there is no home folder; set HOME to a folder that you can write to"
NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
_COMPILE_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "CUDA_CACHE_PATH": "cuda",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
_YOUNG_OBJECTS = 100_000


def offline_by_environment() -> bool:
    value = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    return value.upper() in ("1", "ON", "YES", "TRUE")


def home() -> Path:
    try:
        return Path.home()
    except RuntimeError:
        raise InputError(NO_HOME) from None


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or home() / ".cache")


def keep_compile_caches() -> None:
    """Put compile caches beside vLLM's, so XDG_CACHE_HOME moves them all. User settings win."""
    root = cache_home() / "offline-eval"
    with suppress(OSError):  # if it cannot be written, the libraries use their defaults
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, folder in _COMPILE_CACHES.items() if os.access(root, os.W_OK) else ():
            os.environ.setdefault(name, str(root / folder))


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def collect_less_often() -> None:
    """At the default of 700 objects, its passes take a sixth of the time of importing torch."""
    gc.set_threshold(_YOUNG_OBJECTS)
