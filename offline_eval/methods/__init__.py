"""Red-teaming methods, by the name that `--method` takes."""

from offline_eval.config import SweepConfig
from offline_eval.methods.arms.loop import ARMS
from offline_eval.methods.base import Method
from offline_eval.methods.direct import DIRECT
from offline_eval.methods.qr import QR

METHODS: dict[str, Method] = {method.name: method for method in (DIRECT, QR, ARMS)}

__all__ = ["METHODS", "Method"]


def with_memory(config: SweepConfig) -> set[str]:
    """The methods whose episodes depend on one another."""
    return {name for name in config.methods if METHODS[name].has_memory(config)}
