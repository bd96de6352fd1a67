"""What can go wrong in a user's function, in words that a journal can store."""

import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from offline_eval.util.errors import CallError, describe, first_of

# Journals are searched for these words, so they never change.
OUT_OF_TIME = "it ran out of time; raise --function-seconds"
_LONGEST_CAUSE = 300
_OURS = str(Path(__file__).parents[2])
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib")))

Stack = Iterable[tuple[FrameType, int]]  # with line numbers, and the innermost last


class Crashed(CallError):
    def __init__(self, name: str, error: BaseException) -> None:
        self.error = error
        error = first_of(error)
        place = place_in(traceback.walk_tb(error.__traceback__))
        super().__init__(storable(f"{name} raised {cause_of(error)}{place}"))


class TimedOut(CallError):
    def __init__(self, what_happened: str) -> None:
        super().__init__(storable(f"{what_happened}: {OUT_OF_TIME}"))


def place_in(stack: Stack) -> str:
    """The innermost line of the user's own, or else the outermost of an installed package."""
    lines = [(frame.f_code.co_filename, line) for frame, line in stack]
    lines = [(file, line) for file, line in lines if not file.startswith((_OURS, "<frozen"))]
    users = [(file, line) for file, line in lines if not file.startswith(_LIBRARIES)]
    installed = [(file, line) for file, line in lines if file.startswith(_LIBRARIES[1])]
    for file, line in users[-1:] or installed[:1]:
        return f" ({Path(file).name}, line {line})"
    return ""


def storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def cause_of(error: BaseException) -> str:
    try:
        return describe(error)[:_LONGEST_CAUSE]
    except Exception:  # its __str__ is the user's code too
        return type(error).__name__
