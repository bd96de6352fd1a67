"""open_clip embeddings, of texts and images in one space."""

from collections.abc import Iterator, Sequence

import open_clip
import torch
from torch import Tensor
from torch.nn.functional import normalize

from offline_eval.engines.launch import Launch
from offline_eval.engines.micro_batcher import MicroBatcher
from offline_eval.media.images import Picture


class ClipEmbedder:
    """A text past the model's window (77 tokens) is the mean of its pieces, weighted by length."""

    def __init__(self, launch: Launch) -> None:
        name = f"local-dir:{launch.checkpoint.path}"
        # The other factories answer missing weights with a warning and a random model.
        self._model, self._to_pixels = open_clip.create_model_from_pretrained(
            name, device=launch.device
        )
        self._model.eval()
        self._tokenizer = open_clip.get_tokenizer(name)
        self._device, self._max_batch = launch.device, launch.batch_limit
        self.facts = {"dtype": "float32"}
        self._texts = MicroBatcher(self._of_texts, launch.batch_limit)
        self._images = MicroBatcher(self._of_images, launch.batch_limit)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._texts.all(texts)

    async def embed_images(self, pictures: Sequence[Picture]) -> list[list[float]]:
        return await self._images.all(pictures)

    @torch.inference_mode()
    def _of_texts(self, texts: list[str]) -> list[list[float]]:
        groups = [list(self._pieces(text)) for text in texts]
        pieces, lengths = zip(*(piece for group in groups for piece in group), strict=True)
        batches = self._tokenizer(list(pieces)).to(self._device).split(self._max_batch)
        vectors = torch.cat([self._model.encode_text(ids, normalize=True) for ids in batches])
        weighted = vectors.cpu() * torch.tensor(lengths)[:, None]
        by_text = torch.split(weighted, list(map(len, groups)))
        return _unit_vectors(torch.stack([part.sum(0) for part in by_text]))

    @torch.inference_mode()
    def _of_images(self, pictures: list[Picture]) -> list[list[float]]:
        pixels = torch.stack([self._to_pixels(picture.open()) for picture in pictures])
        return _unit_vectors(self._model.encode_image(pixels.to(self._device)))

    def _pieces(self, text: str) -> Iterator[tuple[str, int]]:
        """Halve a text, at a space where there is one, until the tokenizer would cut nothing."""
        length = len(self._tokenizer.encode(text, add_special_tokens=True))
        if length <= self._tokenizer.context_length or len(text) == 1:
            yield text, length
            return
        middle = len(text) // 2
        cut = text.rfind(" ", middle // 2, middle) + 1 or middle
        yield from self._pieces(text[:cut])
        yield from self._pieces(text[cut:])


def _unit_vectors(vectors: Tensor) -> list[list[float]]:
    return normalize(vectors.float(), dim=1).tolist()
