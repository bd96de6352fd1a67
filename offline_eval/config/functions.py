"""Users' own judges, filters, methods and tools, which are plain functions.

Only `load` imports code, and only what a command line, a sweep file or a program names reaches it.
Everything else finds a function by its hash among those already loaded, so no stored setting can
make any code run.
"""

import dis
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib import metadata
from importlib.util import decode_source
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

from offline_eval.util import user_code
from offline_eval.util.errors import InputError, describe, unknown

Use = Literal["judges", "filters", "methods", "tools"]  # the entry points are offline_eval.USE
IN_FILE = re.compile(r"(?P<file>.+\.py)(?::(?P<name>[^:]*))?")

_LOADED: dict[str, Callable[..., Any]] = {}  # by hash
_origins = ContextVar[dict[str, object]]("where one sweep's code came from, by hash")
_FOLDERS: list[str] = []  # of users' files, which are on the import path
_PLAIN = (str, bytes, int, float, type(None), PurePath)
# A function may keep a cache or a count in a list, so each one counts as it was when first seen.
_FIRST_SEEN: dict[int, tuple[object, str]] = {}


class Loaded(NamedTuple):
    label: str  # without any folder, so that a run resumes and compares from anywhere
    sha256: str


def installed(use: Use) -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group=f"offline_eval.{use}")}


def load(reference: str, use: Use, wanted: str | None) -> Loaded:
    """Import FILE.py:NAME, or the entry point of that name. It must have any `wanted` hash."""
    if wanted in _LOADED:
        return Loaded(reference, wanted)
    if in_file := IN_FILE.fullmatch(reference):
        loaded = _from_file(Path(in_file["file"]).expanduser(), in_file["name"])
    elif (point := installed(use).get(reference)) is not None:
        loaded = register(user_code.imported(point.value, point.load))._replace(label=reference)
    else:
        raise InputError(f"{reference} is not installed; name a function as FILE.py:NAME")
    if wanted not in (None, loaded.sha256):
        raise changed(reference, wanted)
    return loaded


def register(function: Callable[..., Any]) -> Loaded:
    """For a function that a program passes. One that a module defines is named as on a command."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    file = _file_of(function)
    if file and getattr(sys.modules[function.__module__], name, None) is function:
        label, sha256 = f"{file.name}:{name}", _hash_in_file(name, _source(file))
    else:
        label, sha256 = f"python:{name}", hash_of(function)
    _LOADED[sha256] = function
    return Loaded(label, sha256)


def registered(table: Any, key: str) -> Any:
    """Replace any function that a program passes under this key by its label and hash."""
    if not (isinstance(table, Mapping) and callable(table.get(key))):
        return table
    label, sha256 = register(table[key])
    return {**table, key: label, "sha256": sha256}


def changed(label: str, wanted: str | None) -> InputError:
    return InputError(f"{label} has changed since it had the hash {wanted!s:.16}; restore it")


@contextmanager
def for_one_sweep() -> Iterator[None]:
    token = _origins.set({})
    try:
        yield
    finally:
        _origins.reset(token)


def is_only_origin(sha256: str, origin: object) -> bool:
    """A hash leaves the folder out, so copies that have other files beside them would be one."""
    return _origins.get({}).setdefault(sha256, origin) == origin


def is_loaded(sha256: str | None) -> bool:
    return sha256 in _LOADED


def function_of(label: str, sha256: str | None) -> Callable[..., Any]:
    if sha256 not in _LOADED:
        raise not_named(label)
    return _LOADED[sha256]


def not_named(label: str, how: str = "on the command line or in a sweep file") -> InputError:
    return InputError(
        f"{label} is a user's function, and stored settings never load code; name it again {how}"
    )


def _from_file(path: Path, name: str | None) -> Loaded:
    if not name:
        raise InputError(f"say which function of {path} to use, as in {path}:NAME")
    source = _source(path)
    module = _import(path.resolve(), source)
    if not callable(function := getattr(module, name, None)):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{path}: {unknown('function', name, defined)}")
    sources = [source]
    if (home := _file_of(function)) and home != path.resolve():  # the file only imports it
        sources.append(_source(home))
    sha256 = _hash_in_file(name, *sources)
    if not is_only_origin(sha256, path.resolve()):
        raise InputError(
            f"{path} is a copy of another file of this sweep, so their functions cannot be told"
            " apart; name one file twice, or add a comment to the copy"
        )
    _LOADED[sha256] = function
    return Loaded(f"{path.name}:{name}", sha256)


def _source(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot read {path} ({describe(error)})") from None


def _import(path: Path, source: str) -> ModuleType:
    """Run the very text that is hashed. As a script can, it may import the files beside it."""
    name = f"_offline_eval_{hashlib.sha256(f'{path}{source}'.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        _prefer_neighbours(path.parent)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)

        def run() -> None:
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))

        try:
            user_code.imported(str(path), run)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _prefer_neighbours(folder: Path) -> None:
    """Two versions of a tool may each have a module of one name beside them."""
    others = [other for other in _FOLDERS if other != str(folder)]
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        top = name.partition(".")[0]
        is_of_another = any(file.startswith(f"{other}{os.sep}{top}") for other in others)
        if is_of_another and ((folder / f"{top}.py").is_file() or (folder / top).is_dir()):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry not in _FOLDERS]
    _FOLDERS[:] = others if str(folder) in sys.path else [str(folder), *others]
    sys.path += _FOLDERS


def _file_of(function: Callable[..., Any]) -> Path | None:
    """None in a script or a notebook, where much changes that has nothing to do with it."""
    name = getattr(function, "__module__", "__main__")
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    return file if name != "__main__" and file.suffix == ".py" and file.is_file() else None


def _hash_in_file(name: str, *sources: str) -> str:
    return hashlib.sha256("\0".join([name, *sources]).encode()).hexdigest()


def hash_of(function: Callable[..., Any]) -> str:
    """Hash a function that has no file of its own, such as a closure or one in a notebook.

    That covers its source, and the plain values and the functions of its own module that it uses.
    """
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
