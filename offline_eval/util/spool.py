"""A list that keeps its items on disk, for data that is too large to hold in memory."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Spool(Sequence[T]):
    """Its file has no name, so nothing is left of it even after a kill."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=2**16)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts, self._ends = array("q"), array("q")

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        start, end = self._starts[index], self._ends[index]
        self._file.flush()
        return pickle.loads(os.pread(self._file.fileno(), end - start, start))

    def __setitem__(self, index: int, item: T) -> None:
        self._starts[index] = self._file.tell()
        pickle.dump(item, self._file)
        self._ends[index] = self._file.tell()

    def append(self, item: T) -> None:
        self._starts.append(0)
        self._ends.append(0)
        self[-1] = item
