"""How a case file is to be read: what the user said, and which version of the rules applies."""

from dataclasses import dataclass
from pathlib import Path

from offline_eval.cases import READING
from offline_eval.util.textfile import ENCODINGS, NAME_IT, WESTERN, Decoded, decode_file


@dataclass(frozen=True)
class Reading:
    sheet: str | None = None
    encoding: str | None = None
    version: int = READING
    on_disk: bool = False  # keep a CSV file's rows there, and not in memory
    advice: str = NAME_IT  # for text that is not in the encoding that was detected

    @property
    def legacy(self) -> bool:
        """Whether to read as the first release did, faults included, so that its runs resume."""
        return self.version == 1

    @property
    def refuses_unsent(self) -> bool:
        return self.version >= 3

    @property
    def checks_tools(self) -> bool:
        """Whether results have a limit, and a stand-in's schema must be usable and has numbers."""
        return self.version >= 5

    def decode(self, path: Path, limit: int) -> Decoded:
        candidates = WESTERN if self.legacy else ENCODINGS
        return decode_file(path, limit, self.encoding, candidates, self.advice)
