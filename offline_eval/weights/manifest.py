"""The record of a folder of pulled models. docs/files.md gives the format."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from offline_eval.config import ModelSpec
from offline_eval.core.base import Record
from offline_eval.store.records import read_json, read_record
from offline_eval.util.errors import InputError
from offline_eval.util.hashes import sha256_of
from offline_eval.weights.files import Choice, choose, is_system_file

MANIFEST = "manifest.json"
DEFAULT_REVISION = "main"


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\\" in name:
        raise ValueError(f"{name!r} is not a path inside the folder")
    return name


Inside = Annotated[str, AfterValidator(_inside)]


class File(Record):
    size: int
    sha256: str


class Pulled(Record):
    source: str
    commit: str
    revisions: tuple[str, ...]  # the branches and tags that were asked for, and led to the commit
    licence: str | None
    gated: bool
    folder: Inside
    files: dict[Inside, File]
    offered: tuple[str, ...]  # all the repository's files, so that a sweep picks as it would online

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    def damage(self, root: Path, *, read: bool) -> Iterator[tuple[str, str]]:
        """Each bad file, and what is wrong. Without `read`, only sizes are compared."""
        folder = root / self.folder
        for name, file in self.files.items():
            try:
                if (size := (folder / name).stat().st_size) != file.size:
                    yield name, f"has {size:,} bytes, and should have {file.size:,}"
                elif read and sha256_of(folder / name) != file.sha256:
                    yield name, "has changed: its SHA-256 differs"
            except FileNotFoundError:
                yield name, "is missing"
            except OSError as error:
                yield name, f"cannot be read: {error.strerror}"

    def holds(self, choice: Choice) -> bool:
        return self.files.keys() >= set(choice.files)

    def strays(self, root: Path) -> list[tuple[str, str]]:
        """Files that the manifest does not list. One added template would change the model."""
        folder = root / self.folder
        names = (p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
        added = (name for name in names if name not in self.files and not is_system_file(name))
        return [(name, "is not in the manifest") for name in sorted(added)]


class Manifest(Record):
    format: int = 1
    models: tuple[Pulled, ...] = ()

    def entry(self, source: str, revision: str | None) -> Pulled | None:
        revision = revision or DEFAULT_REVISION
        same = (entry for entry in self.models if entry.source.casefold() == source.casefold())
        return next((e for e in same if revision in (e.commit, *e.revisions)), None)

    def including(self, new: Pulled) -> "Manifest":
        """Add an entry. A moved branch points to it, and the old commit stays for its runs."""
        others = [old for old in self.models if old.folder != new.folder]
        for number, old in enumerate(others):
            if old.source.casefold() == new.source.casefold():
                kept = tuple(name for name in old.revisions if name not in new.revisions)
                others[number] = old.model_copy(update={"revisions": kept})
        return Manifest(models=sorted([*others, new], key=lambda entry: entry.folder))


class _ForeignManifestError(InputError):
    """The file is another program's, as `models/manifest.json` is a common name."""


def read_manifest(root: Path) -> Manifest:
    """Read a folder's manifest. A folder that has none gives an empty one."""
    path = root / MANIFEST
    if not path.exists():
        return Manifest()
    what = "a manifest; copy it again"
    stored = read_json(path, Manifest, what)
    if not isinstance(stored, dict) or not stored.keys() >= {"format", "models"}:
        raise _ForeignManifestError(f"{path} is another program's; choose another --models-dir")
    return read_record(path, Manifest, what)


def find_pulled(
    root: Path, source: str, revision: str | None, spec: ModelSpec
) -> tuple[Pulled, Choice] | None:
    """Find a pulled model. A damaged copy is an error, with no fallback to another source."""
    entry = None
    with suppress(_ForeignManifestError):
        entry = read_manifest(root).entry(source, revision)
    if entry is None:
        return None
    choice = choose(source, entry.offered, spec)
    if not entry.holds(choice):
        return None
    for name, problem in (*entry.damage(root, read=False), *entry.strays(root)):
        raise InputError(
            f"{root / entry.folder / name} {problem}; `offline-eval models verify` lists all that"
            " is wrong"
        )
    return entry, choice
