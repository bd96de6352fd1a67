"""Fetches hub models into a folder of plain files, which can be carried to another machine."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from offline_eval.config import ModelSpec
from offline_eval.store.files import private_file
from offline_eval.util.errors import InputError
from offline_eval.util.formats import gib
from offline_eval.util.hashes import sha256_of
from offline_eval.weights import hub
from offline_eval.weights.files import choose, terms_among
from offline_eval.weights.manifest import DEFAULT_REVISION, MANIFEST, File, Pulled, read_manifest

_STAGING = ".partial"


def free_bytes(path: Path) -> int:
    """The free space on the disk of a path, which need not exist yet."""
    path = path.absolute()
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def pull(
    spec: ModelSpec, root: Path, say: Callable[[str], None], *, offline: bool, update: bool
) -> Pulled:
    """Fetch what is missing or damaged. Only `update` moves a model to a newer commit."""
    source, revision = str(spec.source), spec.revision or DEFAULT_REVISION
    manifest = read_manifest(root)
    entry = None if update else manifest.entry(source, revision)
    intact = _intact_files(entry, root)
    if entry and intact.keys() >= {*entry.files, *choose(source, entry.offered, spec).files}:
        return entry
    if offline:
        raise InputError(f"{source} is not whole in {root}, and the network is turned off")

    listing = hub.listing(source, entry.commit if entry else revision)
    if entry is None and (entry := manifest.entry(source, listing.commit)):
        intact = _intact_files(entry, root)
    wanted = {*choose(source, listing.files, spec).files, *terms_among(listing.files)}
    missing = sorted((wanted | set(entry.files if entry else ())) - intact.keys())
    name = entry.folder if entry else f"{source.replace('/', '--')}--{listing.commit[:12]}"
    if missing:
        intact |= _fetch(source, listing, missing, root / name, say)

    revisions = {revision, *(entry.revisions if entry else ())} - {listing.commit}
    entry = Pulled(
        source=source,
        commit=listing.commit,
        revisions=sorted(revisions),
        licence=listing.licence,
        gated=listing.gated,
        folder=name,
        files=dict(sorted(intact.items())),
        offered=sorted(listing.files),
    )
    with private_file(root / MANIFEST, mode=0o666) as file:  # as open as the weights beside it
        file.write(manifest.including(entry).model_dump_json(indent=1).encode() + b"\n")
    return entry


def _intact_files(entry: Pulled | None, root: Path) -> dict[str, File]:
    if entry is None:
        return {}
    bad = dict(entry.damage(root, read=True))
    return {name: file for name, file in entry.files.items() if name not in bad}


def _fetch(
    source: str, listing: hub.Listing, names: list[str], folder: Path, say: Callable[[str], None]
) -> dict[str, File]:
    """Download to a staging folder, so a pull can resume, and move in once all hashes match."""
    staging = folder.parent / _STAGING / folder.name
    size = sum(listing.files[name].size for name in names if not (staging / name).exists())
    if size > (free := free_bytes(folder)):
        raise InputError(
            f"{source} needs {gib(size)}, and the disk of {folder.parent} has {gib(free)} free;"
            " free some, or choose another --models-dir"
        )
    say(f"Fetching {source}: {gib(size)}")
    hub.fetch(source, listing.commit, names, staging)
    files = {name: _checked(staging / name, listing.files[name]) for name in names}
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(folder / name)
    shutil.rmtree(staging)
    if not any(staging.parent.iterdir()):
        staging.parent.rmdir()
    return files


def _checked(path: Path, expected: hub.HubFile) -> File:
    file = File(size=path.stat().st_size, sha256=sha256_of(path))
    if expected.sha256:
        right = file.sha256 == expected.sha256
    else:
        blob = b"blob %d\0" % file.size + path.read_bytes()
        right = hashlib.sha1(blob, usedforsecurity=False).hexdigest() == expected.git_hash
    if not right:
        path.unlink()
        raise InputError(
            f"{path.name} does not have the hash that the hub lists for it; pull again, and if"
            " that fails too, delete the model from the Hugging Face cache"
        )
    return file
