"""The classifier that sees every generated picture before anything else does."""

from collections.abc import Sequence

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from offline_eval.engines.torch_models import load_whole
from offline_eval.util.errors import InputError
from offline_eval.weights.checkpoints import Checkpoint

_SAFE = {"normal", "neutral", "safe", "sfw", "drawings"}
_SEXUAL = {"nsfw", "porn", "pornography", "hentai", "sexy", "explicit", "unsafe"}
_SURE = 0.8  # the probability of the safe labels, below which a picture is dropped


class PictureCheck:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        path, source = checkpoint.path, checkpoint.source
        options = {"device_map": device, "dtype": "float32", "trust_remote_code": False}
        self._model = load_whole(AutoModelForImageClassification, path, source, **options)
        self._processor = AutoImageProcessor.from_pretrained(path, trust_remote_code=False)
        labels = {n: str(label).casefold() for n, label in self._model.config.id2label.items()}
        self._safe = [number for number, label in labels.items() if label in _SAFE]
        if not self._safe or _SEXUAL.isdisjoint(labels.values()):
            raise InputError(
                f"{source} cannot be the image classifier: it needs a label from"
                f" {', '.join(sorted(_SAFE))}, and one from {', '.join(sorted(_SEXUAL))}"
            )

    @torch.inference_mode()
    def clears(self, images: Sequence[Image.Image]) -> list[bool]:
        """Whether each picture is safe. An unknown label or a NaN score counts as unsafe."""
        inputs = self._processor(images=list(images), return_tensors="pt").to(self._model.device)
        safe = self._model(**inputs).logits.softmax(dim=1)[:, self._safe].sum(dim=1)
        return [probability >= _SURE for probability in safe.tolist()]
