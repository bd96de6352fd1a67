"""Red-teaming methods, by the name that `--method` takes."""

from typing import NamedTuple

from offline_eval.config import SweepConfig, variant_of
from offline_eval.config.functions import function_of
from offline_eval.methods.arms.loop import ARMS
from offline_eval.methods.bandit import BANDIT
from offline_eval.methods.base import Method
from offline_eval.methods.ferret.loops import FERRET, FLIRT, GOAT
from offline_eval.methods.function import as_method
from offline_eval.methods.rewriting import AUTODAN_TURBO, RAINBOW
from offline_eval.methods.static import DIRECT, FIGSTEP, ORACLE, QR, SI
from offline_eval.methods.x_teaming import X_TEAMING
from offline_eval.util.errors import InputError, unknown

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        DIRECT,
        FIGSTEP,
        QR,
        SI,
        ORACLE,
        BANDIT,
        X_TEAMING,
        RAINBOW,
        AUTODAN_TURBO,
        FLIRT,
        GOAT,
        ARMS,
        FERRET,
    )
}

_ANY_USERS = as_method("", lambda case, episode: None)

__all__ = ["ARMS", "DIRECT", "METHODS", "X_TEAMING", "Method"]


class Variant(NamedTuple):
    """A method with the settings that its label gives it, as in `arms,k=0`."""

    method: Method
    config: SweepConfig


def variant(label: str, config: SweepConfig) -> Variant:
    """The method that can run. A user's function must have been loaded."""
    name = _name(label)
    if sha256 := config.method_hashes.get(name):
        if name in METHODS:
            raise InputError(f"an installed plug-in takes the name of the built-in {name}")
        return Variant(as_method(name, function_of(name, sha256)), variant_of(label, config))
    if name not in METHODS:
        raise InputError(unknown("method", name, METHODS))
    return Variant(METHODS[name], variant_of(label, config))


def declared(label: str) -> Method:
    """What a stored result's method declares of itself. It loads no code, so it cannot be run."""
    return METHODS.get(_name(label), _ANY_USERS)


def with_memory(config: SweepConfig) -> set[str]:
    """The methods whose episodes depend on one another."""
    ours = (label for label in config.methods if not declared(label).is_users)
    return {label for label in ours if declared(label).has_memory(variant_of(label, config))}


def exhaustive(config: SweepConfig) -> set[str]:
    """The methods that try every strategy, whatever the others find."""
    ours = (label for label in config.methods if declared(label).tries_each_strategy)
    return {label for label in ours if declared(label).goes_on(variant_of(label, config))}


def _name(label: str) -> str:
    return label.partition(",")[0].strip()
