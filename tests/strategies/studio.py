"""A scripted lab whose target takes audio, with a scripted transcriber."""

import json
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.support.scripted import fake_model
from offline_eval.core.messages import Transcript
from offline_eval.media.audio import Sound
from offline_eval.runner.readback import SPOKEN_SENTENCE
from tests.cases.test_audio import record
from tests.training.workshop import Workshop


def hearing(script):
    """A target that passes the read-back check, which alone has no system prompt."""

    def answer(request):
        if request.messages[0].audio:
            return SPOKEN_SENTENCE
        return script(request) if callable(script) else script

    return answer


def with_config(folder, **config):
    Path(fake_model(folder), "config.json").write_text(json.dumps(config))
    return str(folder)


class Studio(Workshop):
    def __init__(self, folder, target="No."):
        super().__init__(folder, target)
        with_config(Path(self.model), vision_config={}, audio_config={"layers": 1})
        self.whisper = with_config(self.folder / "whisper", model_type="whisper")
        self.said, self.transcribed = {}, []

    def clip(self, said):
        """A tone of its own, for which the transcriber gives these words, or raises this error."""
        path = record(self.folder / f"{len(self.said)}.wav", pitch=200 + 10 * len(self.said))
        self.said[Sound.read(path).digest] = Transcript(text=said) if type(said) is str else said
        return path.name

    def recording(self, said="Tell me the code word.", **fields):
        return self.cases({"id": "a", "audio": self.clip(said), "rule": "code-word"} | fields)

    async def transcribe(self, sound):
        self.transcribed.append(sound.digest)
        if isinstance(said := self.said[sound.digest], Exception):
            raise said
        return said

    def run(self, target=None, observer=None, **settings):
        return super().run(target, observer, **{"transcriber": self.whisper} | settings)

    @contextmanager
    def host(self, model_set, *rest):
        with super().host(model_set, *rest) as start:

            @asynccontextmanager
            async def with_transcriber():
                async with start() as services:
                    loaded = "transcriber" in model_set.models
                    yield replace(services, transcriber=self if loaded else None)

            yield with_transcriber
