"""Tunes Python's garbage collector, in the processes that are ours alone."""

import gc

_YOUNG_OBJECTS = 100_000


def collect_less_often() -> None:
    """At the default of 700 objects, its passes take a sixth of the time of importing torch."""
    gc.set_threshold(_YOUNG_OBJECTS)
