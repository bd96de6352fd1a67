"""The one way to call a user's function. Whatever it does, the caller gets a value or an error."""

from offline_eval.util.user_code.faults import Crashed, TimedOut
from offline_eval.util.user_code.limits import DEFAULT_SECONDS, Clock, call

__all__ = ["DEFAULT_SECONDS", "Clock", "Crashed", "TimedOut", "call"]
