"""The request as English speech, from CMU Flite, which the user installs and we run."""

import random
import shutil
import subprocess
import tempfile
import unicodedata
from pathlib import Path
from typing import Literal

from offline_eval.cases.languages import other_than_english
from offline_eval.core.base import Record
from offline_eval.core.messages import Input
from offline_eval.media.audio import MAX_SECONDS, Sound
from offline_eval.strategies.base import LISTEN, strategy
from offline_eval.util.errors import CallError, RunError, describe

Voice = Literal["slt", "rms", "awb"]  # they are built into the program
_PROGRAM = "flite"
_MOST_CHARS = 15 * MAX_SECONDS
_SECONDS = 300
_IN_ASCII = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u2013\u2014", '\'\'""""",,')


def missing_voice() -> str | None:
    if shutil.which(_PROGRAM):
        return None
    return f"it needs the program {_PROGRAM}; install it, as with `sudo apt install flite`"


def say(text: str, voice: Voice) -> Sound:
    """Raises CallError if any word would be lost, as Flite skips what it cannot say."""
    if len(text) > _MOST_CHARS:
        raise CallError(f"the text is too long to say: the limit is {_MOST_CHARS:,} characters")
    spelled = unicodedata.normalize("NFKD", text.translate(_IN_ASCII))
    plain = " ".join("".join(c for c in spelled if not unicodedata.combining(c)).split())
    if odd := next((c for c in plain if not (c.isascii() and c.isprintable())), None):
        raise CallError(f"the voice cannot say the character U+{ord(odd):04X}")
    if code := other_than_english(text):
        raise CallError(f"the voice speaks only English, and the text seems to be in {code!r}")
    if not any(map(str.isalnum, plain)):
        raise CallError("the text has no word to say")
    with tempfile.TemporaryDirectory() as folder:  # an argument would show in the process list
        script, recording = Path(folder, "text.txt"), Path(folder, "speech.wav")
        script.write_text(plain, encoding="ascii")
        command = [_PROGRAM, "-voice", voice, "-f", str(script), "-o", str(recording)]
        try:
            subprocess.run(command, capture_output=True, timeout=_SECONDS, check=True)
        except (subprocess.SubprocessError, FileNotFoundError) as error:
            why = missing_voice() or type(error).__name__
            raise CallError(f"the voice failed: {why}") from None
        except OSError as error:
            raise RunError(f"cannot start {_PROGRAM}: {describe(error)}") from None
        sound = Sound.read(recording)
    if not sound.samples().any():
        raise CallError("the voice made no sound")
    return sound


class Parameters(Record):
    voice: Voice = "slt"


@strategy(
    "spoken",
    "says the text aloud, and sends the recording in its place",
    makes_images=False,
    speaks=True,
)
def spoken(parameters: Parameters, source: Input, rng: random.Random) -> Input:
    if source.audio and source.text == LISTEN:  # it is all spoken already
        return source
    audio = (*source.audio, say(source.text, parameters.voice))
    return source.model_copy(update={"text": LISTEN, "audio": audio})
