"""Embeds a run's images and audio in its page, or puts them beside it if they are too large."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from offline_eval.core.cases import CaseCopy, TurnCopy
from offline_eval.core.results import Result
from offline_eval.core.steps import Step
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.store.files import write_private
from offline_eval.store.images import ImageStore
from offline_eval.util.errors import RunError

MOST_INSIDE = 32 * 2**20  # bytes
_NAME = re.compile(r"images/[0-9a-f]{64}\.png|audio/[0-9a-f]{64}\.wav")


def media_of(result: Result) -> set[str]:
    """The names of an episode's images and recordings."""
    holders: list[Step | CaseCopy | TurnCopy] = [*result.steps]
    if result.case:
        holders += [result.case, *result.case.earlier]
    holders += (step.asked for step in result.steps if step.asked)
    names = {name for holder in holders for name in (*holder.images, *holder.audio)}
    names.update(name for step in result.steps for call in step.calls for name in call.images)
    if result.case:
        names.update(name for given in result.case.tool_results for name in given.images)
    return names


def read_media(run: Path, name: str) -> bytes | None:
    """The bytes of a run's image or recording, or None if it is missing or damaged."""
    kind = Sound if name.endswith(Sound.SUFFIX) else Picture
    try:
        return ImageStore(run).get(Path(name).stem, kind)
    except (RunError, OSError):
        return None


class Media:
    """A page's media. To keep other files out, each must be named by the hash of its bytes."""

    def __init__(self, runs: Sequence[Path], page: Path) -> None:
        in_place = len(runs) == 1 and page.parent.samefile(runs[0])
        self._folder = None if in_place else page.with_name(f"{page.stem}_files")
        self._runs: dict[str, Path] = {}  # the run folder of each file
        self._size = 0

    def add(self, run: Path, names: Iterable[str]) -> None:
        if self.beside is not None and self._folder is None:
            return  # they are where the page will look for them
        for name in names:
            if name not in self._runs and _NAME.fullmatch(name) and (run / name).is_file():
                self._runs[name] = run
                self._size += (run / name).stat().st_size

    @property
    def beside(self) -> str | None:
        """The URL prefix from the page to its files, or None if they are embedded."""
        if self._size <= MOST_INSIDE:
            return None
        return f"{quote(self._folder.name)}/" if self._folder else ""

    @property
    def folder_name(self) -> str:
        return self._folder.name if self._folder else Picture.FOLDER

    def copy_beside(self) -> None:
        if self.beside is None or self._folder is None:
            return
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for name, run in self._runs.items():
            path = self._folder / name
            if not path.exists() and (data := read_media(run, name)):
                path.parent.mkdir(mode=0o700, exist_ok=True)
                write_private(path, [data])

    def inside(self) -> Iterator[tuple[str, str]]:
        """Each name with its bytes in Base64."""
        for name in sorted(self._runs) if self.beside is None else ():
            if data := read_media(self._runs[name], name):
                yield name, base64.b64encode(data).decode()
