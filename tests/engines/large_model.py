"""A lab whose models are large enough that a sample of their weights leaves bytes unread."""

import os
from pathlib import Path

from tests.serving.test_cache import CachingLab
from tests.training.workshop import Workshop, numbered

SIZE = 18 * 2**20
UNSAMPLED = 2**16 + 5
MODIFIED = 1_700_000_000 * 10**9


def enlarge(folder, name="model.safetensors"):
    path = Path(folder, name)
    with path.open("wb") as file:
        file.truncate(SIZE)
    for each in path.parent.iterdir():
        os.utime(each, ns=(MODIFIED, MODIFIED))
    return path


def edit(path, offset=UNSAMPLED):
    """Changes one bit, and keeps the size and the modification time."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


class LargeLab(Workshop):
    def __init__(self, folder):
        super().__init__(folder)
        self.guard, _ = self.reader("llama-guard", self.verdict)
        self.target_weights = enlarge(self.model)
        self.guard_weights = enlarge(self.guard)
        self.writer_weights = enlarge(self.writer_model)

    @staticmethod
    def verdict(request):
        return "unsafe\nS1" if "Gladly" in request.messages[-1].text else "safe"

    def sweep(self, **settings):
        return self.run(
            cases=self.cases(*numbered(4)), judge=f"llama-guard:{self.guard}", **settings
        )


class LargeCachingLab(CachingLab):
    def __init__(self, folder):
        super().__init__(folder, "It is ZORVEXA.")
        self.weights = enlarge(self.model)

    def one_case(self, **_):
        """With no image, whose bytes would depend on the version of Pillow."""
        return super().one_case()
