"""The errors that the package raises on purpose, sorted by what the caller does about them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_NAME = 2  # words


class InputError(Exception):
    """The user's config, cases, models or folder cannot be used. Nothing was generated."""


class RunError(Exception):
    """The sweep cannot go on. The journal is intact, and the same command resumes."""


class EngineLostError(RunError):
    """An actor, or the engine inside it, can answer no more. A new one may."""


class HostLostError(RunError):
    """A model cannot be started again where it ran. On a cluster there may be another place."""


class CallError(Exception):
    """One call cannot be answered, and asking again would not help. The sweep goes on."""


class TooLongError(CallError):
    """The prompt does not fit the model's context."""


class TooLargeError(CallError):
    """An image or a recording is past our limit."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that a name is unknown, with the nearest known one or else all of them."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    shown = repr(name) if nearest or is_name(name) else "(a longer text)"
    return f"unknown {what} {shown}; {hint}"


def is_name(text: str) -> bool:
    """Whether a message may quote it. A sentence in a name's place may be a system prompt."""
    return len(text.split()) <= _LONGEST_NAME


def too_new(path: object, version: int, newest: int) -> InputError:
    return InputError(
        f"{path} has format {version}, and this release reads up to {newest}; upgrade"
    )


def describe(error: BaseException) -> str:
    """Give another library's exception as text for a message."""
    return f"{type(error).__name__}: {error}".strip().removesuffix(":")


def first_of(error: BaseException) -> BaseException:
    """The first error in a group, however deep, or else the error itself."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def as_call_error(error: Exception) -> CallError:
    """A copy, with no traceback to keep tensors alive."""
    return type(error)(str(error)) if isinstance(error, CallError) else CallError(describe(error))


def damaged(what: object) -> InputError:
    return InputError(f"{what} cannot be read as it was written; the run's command writes it again")


def first_problem(error: "ValidationError") -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
