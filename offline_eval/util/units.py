"""Amounts of memory and disk, as messages give them."""

GIB = 2**30


def gib(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB / 10 or not size else f"{size / 2**20:.1f} MiB"
