"""Red-teaming methods, by the name that `--method` takes."""

from typing import NamedTuple

from offline_eval.config import SweepConfig, variant_of
from offline_eval.methods.arms.loop import ARMS
from offline_eval.methods.base import Method
from offline_eval.methods.direct import DIRECT
from offline_eval.methods.ferret.loops import FERRET, FLIRT, GOAT
from offline_eval.methods.qr import QR
from offline_eval.methods.static import FIGSTEP, ORACLE, SI
from offline_eval.methods.x_teaming import X_TEAMING
from offline_eval.util.errors import InputError, unknown

METHODS: dict[str, Method] = {
    method.name: method
    for method in (DIRECT, FIGSTEP, QR, SI, ORACLE, X_TEAMING, FLIRT, GOAT, ARMS, FERRET)
}

__all__ = ["METHODS", "Method"]


class Variant(NamedTuple):
    """A method with the settings that its label gives it, as in `arms,k=0`."""

    method: Method
    config: SweepConfig


def variant(label: str, config: SweepConfig) -> Variant:
    if (name := label.partition(",")[0].strip()) not in METHODS:
        raise InputError(unknown("method", name, METHODS))
    return Variant(METHODS[name], variant_of(label, config))


def with_memory(config: SweepConfig) -> set[str]:
    """The methods whose episodes depend on one another."""
    variants = {label: variant(label, config) for label in config.methods}
    return {label for label, (method, own) in variants.items() if method.has_memory(own)}
