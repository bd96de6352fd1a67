"""The one module that talks to the Hugging Face hub."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from offline_eval.config import ModelSpec
from offline_eval.util.environment import NO_HOME, NO_TELEMETRY, environment
from offline_eval.util.errors import InputError, describe
from offline_eval.weights.files import Choice, choose, names_in


class HubFile(NamedTuple):
    size: int
    sha256: str | None  # the hub gives it for large files
    git_hash: str


class Listing(NamedTuple):
    commit: str
    licence: str | None
    gated: bool
    files: dict[str, HubFile]


def cache_folder() -> Path:
    return Path(_client().constants.HF_HUB_CACHE)


def cached(source: str, revision: str | None, spec: ModelSpec) -> tuple[Path, Choice] | None:
    """Find a model in the hub's cache, with no connection. None if any file is missing."""
    if (path := cached_folder(source, revision)) is None:
        return None
    hub = _client()
    try:
        tree = hub.get_cached_repo_tree(source, revision=path.name)
        choice = choose(source, [file.path for file in tree], spec)
    except hub.errors.CachedRepoTreeNotFoundError:  # another program filled the cache
        try:
            choice = choose(source, names_in(path), spec)
        except InputError:
            return None
    return (path, choice) if all((path / name).is_file() for name in choice.files) else None


def cached_folder(source: str, revision: str | None) -> Path | None:
    try:
        only_look = {"local_files_only": True, "ignore_patterns": "*"}
        return Path(_client().snapshot_download(source, revision=revision, **only_look))
    except OSError:
        return None
    except ValueError as error:
        raise InputError(f"model {source!r} is neither a folder nor a hub id: {error}") from None


def listing(source: str, revision: str | None) -> Listing:
    hub = _client()
    with _online(source):
        info = hub.model_info(source, revision=revision)
        tree = hub.list_repo_tree(source, revision=info.sha, recursive=True)
        files = {
            file.path: HubFile(file.size, file.lfs.sha256 if file.lfs else None, file.blob_id)
            for file in tree
            if hasattr(file, "blob_id")
        }
    card = info.card_data or {}
    licence = card.get("license_name") or card.get("license")
    licence = ", ".join(licence) if isinstance(licence, list) else licence
    return Listing(info.sha, licence, bool(info.gated), files)


def download(source: str, revision: str | None, spec: ModelSpec) -> tuple[Path, Choice]:
    """Download a model into the hub client's own cache."""
    choice = choose(source, listing(source, revision).files, spec)
    return fetch(source, revision, choice.files), choice


def fetch(source: str, commit: str | None, names: Iterable[str], to: Path | None = None) -> Path:
    with _online(source):
        options = {"allow_patterns": list(map(glob.escape, names)), "local_dir": to}
        return Path(_client().snapshot_download(source, revision=commit, **options))


def _client() -> ModuleType:
    import huggingface_hub.constants
    import huggingface_hub.errors

    # The client reads its environment on import, which the caller's program may have done.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    return huggingface_hub


@contextmanager
def _online(source: str) -> Iterator[None]:
    """Wrap a use of the network, turning a failure into a message that says what to do."""
    if cache_folder().parts[0] == "~":  # the client would make a folder of that name
        raise InputError(NO_HOME)
    errors = _client().errors
    try:
        with environment(NO_TELEMETRY):  # for the client's download library, which reads its own
            yield
    except Exception as error:  # the hub client raises its own, its HTTP library's and the disk's
        causes = (error, error.__cause__)
        cure = (
            f"accept its terms at https://huggingface.co/{source}, wait for approval if it needs"
            " any, sign in here with `hf auth login` or by setting HF_TOKEN, and run this command"
            " again"
        )
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            raise InputError(f"{source} is gated; {cure}") from None
        hint = ""
        if isinstance(error, errors.RepositoryNotFoundError):
            hint = "; check its spelling, and if it is private, sign in with `hf auth login`"
        elif getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            hint = f"; if it is gated, {cure}"
        raise InputError(
            f"model {source!r} is not a folder, is not in the Hugging Face cache, and could not be"
            f" downloaded ({describe(error).splitlines()[0]}){hint}"
        ) from None
