"""How a case file is to be read."""

from dataclasses import dataclass
from pathlib import Path

from offline_eval.util.textfile import ENCODINGS, NAME_IT, Decoded, decode_file


@dataclass(frozen=True)
class Reading:
    sheet: str | None = None
    encoding: str | None = None
    on_disk: bool = False  # keep a CSV file's rows there, and not in memory
    advice: str = NAME_IT  # for text that is not in the encoding that was detected

    def decode(self, path: Path, limit: int) -> Decoded:
        return decode_file(path, limit, self.encoding, ENCODINGS, self.advice)
