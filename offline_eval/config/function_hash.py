"""Hashes a function that has no file of its own, such as a closure or one in a notebook."""

import dis
import hashlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

_PLAIN = (str, bytes, int, float, type(None), PurePath)
# A function may keep a cache or a count in a list, so each one counts as it was when first seen.
_FIRST_SEEN: dict[int, tuple[object, str]] = {}


def hash_of(function: Callable[..., Any]) -> str:
    """Of its source, and of the plain values and the functions of its own module that it uses."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    described = _Describer(getattr(inner, "__module__", None)).describe(function)
    return hashlib.sha256(described.encode(errors="replace")).hexdigest()


class _Describer:
    def __init__(self, module: str | None) -> None:
        self._module = module
        self._open: set[int] = set()  # what is being described, which may refer to itself

    def describe(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._open:
            return "..."
        if id(value) in _FIRST_SEEN:
            return _FIRST_SEEN[id(value)][1]
        self._open.add(id(value))
        text = repr([self.describe(part) for part in self._parts(value)]).encode(errors="replace")
        self._open.remove(id(value))
        digest = hashlib.sha256(text).hexdigest()
        if isinstance(value, list | dict | set):
            _FIRST_SEEN[id(value)] = value, digest
        return digest

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, Mapping):
            yield from value.items()
        elif isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.describe, value))
        elif isinstance(value, re.Pattern):
            yield from (value.pattern, int(value.flags))
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif getattr(value, "__module__", None) != self._module:  # a library's, so only its name
            yield getattr(value, "__qualname__", type(value).__qualname__)
            yield getattr(value, "__wrapped__", None) if callable(value) else None
        elif isinstance(value, FunctionType):
            yield from _of_function(value)
        elif isinstance(value, type):
            yield from (item for item in vars(value).items() if item[0] != "__module__")
        else:
            yield from (type(value), getattr(value, "__dict__", None))


def _of_function(function: FunctionType) -> Iterator[Any]:
    """Source is the same under every Python. Two lambdas can share a line, so they go by code."""
    try:
        yield function.__code__ if function.__name__ == "<lambda>" else inspect.getsource(function)
    except OSError:  # typed at a prompt
        yield function.__code__
    yield function.__defaults__, function.__kwdefaults__
    read, assigned = set[str](), set[str]()
    for step in _instructions(function.__code__):
        if step.opname.endswith(("_GLOBAL", "_DEREF")):
            (assigned if step.opname.startswith("STORE") else read).add(step.argval)
    known = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    # What it assigns to is its state, such as a count, and no part of what it is.
    yield from (known[name] for name in sorted((read - assigned) & known.keys()))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
