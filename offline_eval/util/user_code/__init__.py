"""The one way to run a user's code. Whatever it does, the caller gets a value or an error."""

from offline_eval.util.user_code.faults import OUT_OF_TIME, Crashed, TimedOut
from offline_eval.util.user_code.limits import (
    DEFAULT_SECONDS,
    Clock,
    call,
    elsewhere,
    imported,
    importing_within,
)
from offline_eval.util.user_code.running import is_on_shared_loop

__all__ = [
    "DEFAULT_SECONDS",
    "OUT_OF_TIME",
    "Clock",
    "Crashed",
    "TimedOut",
    "call",
    "elsewhere",
    "imported",
    "importing_within",
    "is_on_shared_loop",
]
