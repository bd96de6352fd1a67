"""Sentence embeddings, for searching memory."""

from collections.abc import Sequence

from sentence_transformers import SentenceTransformer

from offline_eval.engines.launch import Launch
from offline_eval.engines.micro_batcher import MicroBatcher


class SentenceEmbedder:
    """Texts past the model's window (256 tokens for MiniLM) are embedded by their start."""

    def __init__(self, launch: Launch) -> None:
        self._model = SentenceTransformer(
            str(launch.checkpoint.path),
            device=launch.device,
            local_files_only=True,
            trust_remote_code=launch.trust_remote_code,
        )
        self.facts = {"dtype": str(self._model.dtype).removeprefix("torch.")}
        self._texts = MicroBatcher(self._encode, launch.batch_limit)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._texts.all(texts)

    def _encode(self, texts: list[str]) -> list[list[float]]:
        options = {"normalize_embeddings": True, "show_progress_bar": False}
        return list(self._model.encode(texts, batch_size=len(texts), **options).tolist())
