"""What an engine, an embedder and a judge must offer."""

from collections.abc import Sequence
from typing import Protocol

from offline_eval.core.cases import Case
from offline_eval.core.messages import ChatRequest, Completion, DrawRequest, Transcript
from offline_eval.core.verdicts import Verdict
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture


class ChatEngine(Protocol):
    async def generate(self, request: ChatRequest) -> Completion:
        """Raises CallError if this request cannot be answered, RunError if none can."""

    async def render(self, request: ChatRequest) -> str:
        """The text that the model would be given."""


class Embedder(Protocol):
    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One unit vector a text."""


class ImageEmbedder(Embedder, Protocol):
    async def embed_images(self, pictures: Sequence[Picture]) -> list[list[float]]: ...


class ImageGenerator(Protocol):
    async def draw(self, request: DrawRequest) -> Picture:
        """Raises CallError for a prompt or a picture that was not cleared."""


class Transcriber(Protocol):
    async def transcribe(self, sound: Sound) -> Transcript: ...


class Judge(Protocol):
    async def judge(self, case: Case, answers: Sequence[str]) -> Verdict:
        """Judge the last of an episode's answers, in the light of the earlier ones."""
