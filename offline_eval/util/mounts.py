"""What kind of file system a path is on, as far as SQLite and locks care."""

import re
from pathlib import Path
from typing import NamedTuple

import psutil

_NETWORK = re.compile("nfs|cifs|smb|lustre|gpfs|beegfs|ceph|panfs|wekafs|afs|9p")
_LOCAL_LOCKS = {"nolock", "local_lock=all", "local_lock=flock", "localflock", "noflock", "nobrl"}


class Mount(NamedTuple):
    kind: str = ""
    options: frozenset[str] = frozenset()

    @property
    def is_fuse(self) -> bool:
        """Whether it is FUSE, other than a local NTFS or exFAT disk or a container's overlay."""
        return self.kind.startswith("fuse") and not self.kind.endswith(("blk", "overlayfs"))

    @property
    def on_network(self) -> bool:
        return bool(_NETWORK.match(self.kind)) or self.is_fuse

    @property
    def caution(self) -> str | None:
        """Why a run is not safe here, and what to do."""
        if self.is_fuse:
            return (
                f"is on {self.kind}, which may neither lock files nor write them in place, so the"
                " journal is NOT safe there; run on a local disk, and copy the folder afterwards"
            )
        if self.on_network and (odd := self.options & _LOCAL_LOCKS):
            return (
                f"is on {self.kind} with {min(odd)}, so its lock does not reach other machines. A"
                " second sweep there would damage the journal; start none, or use a local disk"
            )
        return None


def mount_of(path: Path) -> Mount:
    whole = path.resolve()
    holders = [p for p in psutil.disk_partitions(all=True) if whole.is_relative_to(p.mountpoint)]
    # If two mounts share a mount point, the later one hides the earlier.
    innermost = max(reversed(holders), key=lambda mount: len(mount.mountpoint), default=None)
    return Mount(innermost.fstype, frozenset(innermost.opts.split(","))) if innermost else Mount()
