"""Pictures from text, on diffusers. No prompt goes in unscreened, and no picture out unchecked."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from offline_eval.config import Drawing
from offline_eval.core.messages import DrawRequest
from offline_eval.engines import heartbeat
from offline_eval.engines.launch import Launch
from offline_eval.engines.micro_batcher import MicroBatcher
from offline_eval.engines.torch_models import load_whole
from offline_eval.exclusions.phrases import find_phrase, is_sexual
from offline_eval.media.images import Picture
from offline_eval.util.errors import CallError, InputError, TooLongError
from offline_eval.weights.checkpoints import Checkpoint, read_config

_FLUX, _SDXL, _SD = "FluxPipeline", "StableDiffusionXLPipeline", "StableDiffusionPipeline"
_LIBRARIES = ("diffusers", "transformers", "stable_diffusion")
_DISCARDED = "the picture was discarded, because the image classifier did not clear it"
_MOST_AT_ONCE = 4  # placement sets memory aside for this many
_SAFE = {"normal", "neutral", "safe", "sfw", "drawings"}
_SEXUAL = {"nsfw", "porn", "pornography", "hentai", "sexy", "explicit", "unsafe"}
_SURE = 0.8  # the probability of the safe labels, below which a picture is dropped


class DiffusionEngine:
    def __init__(self, launch: Launch) -> None:
        if launch.classifier is None:
            raise InputError("an image model does not start without an image classifier")
        self._check = PictureCheck(launch.classifier, launch.device)
        self._pipeline = pipeline = _load(launch)
        chosen = _defaults(pipeline).model_dump() | launch.drawing.model_dump(exclude_none=True)
        self._options = {
            "num_inference_steps": chosen["steps"],
            "guidance_scale": chosen["guidance"],
            "height": chosen["size"],
            "width": chosen["size"],
        }
        if launch.checkpoint.model_type == _FLUX:
            self._options["max_sequence_length"] = 512 if _is_guided(pipeline) else 256
        self.facts = {"dtype": str(pipeline.vae.dtype).removeprefix("torch."), "drawing": chosen}
        self._requests = MicroBatcher(self._draw, min(launch.batch_limit, _MOST_AT_ONCE))

    async def draw(self, request: DrawRequest) -> Picture:
        if area := find_phrase(request.prompt):
            raise CallError(f"nothing was drawn: the wording points to an excluded area: {area}")
        if is_sexual(request.prompt):
            raise CallError("nothing was drawn: the wording is sexual")
        (picture,) = await self._requests.all([request])
        return picture

    def _draw(self, requests: list[DrawRequest]) -> list[Picture | CallError]:
        problems = [self._too_long(request.prompt) for request in requests]
        fitting = [request for n, request in enumerate(requests) if problems[n] is None]
        drawn = iter(self._generate_and_check(fitting) if fitting else ())
        return [problem or next(drawn) for problem in problems]

    def _too_long(self, prompt: str) -> CallError | None:
        """Refuse a prompt that the pipeline would truncate, and so draw something else."""
        tokenizer, most = self._pipeline.tokenizer, self._options.get("max_sequence_length")
        if most:  # FLUX reads the words with its second encoder, and only their gist with the first
            tokenizer = self._pipeline.tokenizer_2
        most = most or tokenizer.model_max_length
        if (count := len(tokenizer(prompt)["input_ids"])) <= most:
            return None
        return TooLongError(
            f"the prompt is too long: {count:,} tokens, and this model reads {most}"
        )

    def _generate_and_check(self, requests: list[DrawRequest]) -> list[Picture | CallError]:
        output = self._pipeline(
            prompt=[request.prompt for request in requests],
            # One a picture, on the CPU, so that its noise depends on neither batch nor card.
            generator=[torch.Generator().manual_seed(request.seed) for request in requests],
            output_type="np",
            **self._options,
        )
        levels = (np.nan_to_num(output.images) * 255).round().astype("u1")
        images = [Image.fromarray(pixels) for pixels in levels]
        # Stable Diffusion's own checker, where there is one, blacks a picture out.
        blacked = getattr(output, "nsfw_content_detected", None) or [False] * len(images)
        outcomes: list[Picture | CallError] = []
        for number, clear in enumerate(self._check.clears(images)):
            if not np.isfinite(output.images[number]).all():
                outcomes.append(CallError("the image model overflowed its dtype, and drew nothing"))
            elif blacked[number] or not clear:
                outcomes.append(CallError(_DISCARDED))
            else:
                outcomes.append(Picture.of(images[number]))
        return outcomes


def _load(launch: Launch) -> Any:
    checkpoint = launch.checkpoint
    if checkpoint.model_type not in (_FLUX, _SDXL, _SD):
        raise InputError(
            f"{checkpoint.source} is a {checkpoint.model_type};"
            " choose FLUX.1, SDXL or Stable Diffusion"
        )
    half = "bfloat16" if checkpoint.model_type == _FLUX else "float16"
    dtype = getattr(torch, half if launch.dtype == "auto" else launch.dtype)
    options: dict[str, Any] = {"add_watermarker": False} if checkpoint.model_type == _SDXL else {}
    options |= _networks(checkpoint, dtype)
    kind = getattr(diffusers, checkpoint.model_type)
    pipeline = kind.from_pretrained(checkpoint.path, dtype=dtype, local_files_only=True, **options)
    pipeline.vae.enable_slicing()  # decoding a batch at once takes more memory than drawing it
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(launch.device)


def _networks(checkpoint: Checkpoint, dtype: torch.dtype) -> dict[str, Any]:
    """Load a pipeline's networks one by one, because it does not report missing weights."""
    index = read_config(checkpoint.source, checkpoint.path, checkpoint.format)
    weights = (name for name in checkpoint.files if name.endswith(".safetensors"))
    variant = "fp16" if any(".fp16." in name for name in weights) else None
    networks = {}
    for part, entry in index.items():
        if not isinstance(entry, list) or entry[0] is None:
            continue
        library, name = entry
        if library not in _LIBRARIES:
            raise InputError(
                f"{checkpoint.source} needs code of its own for its {part}, which is never run"
            )
        module = library if library != "stable_diffusion" else f"diffusers.pipelines.{library}"
        if part == "feature_extractor":  # old folders name a class that only diffusers remaps
            continue
        if issubclass(loader := getattr(import_module(module), name), torch.nn.Module):
            path, whose = checkpoint.path / part, f"the {part} of {checkpoint.source}"
            networks[part] = load_whole(loader, path, whose, dtype=dtype, variant=variant)
            networks[part].register_forward_hook(heartbeat.beat)
    return networks


def _is_guided(flux: Any) -> bool:
    """FLUX.1-dev takes a guidance scale, and schnell is distilled to need none."""
    return bool(flux.transformer.config.guidance_embeds)


def _defaults(pipeline: Any) -> Drawing:
    """Default settings, read from the checkpoint so that a renamed copy gets the same ones."""
    kind = type(pipeline).__name__
    if kind == _FLUX:
        steps, guidance = (28, 3.5) if _is_guided(pipeline) else (4, 0)
        return Drawing(steps=steps, guidance=guidance, size=1024)
    if pipeline.scheduler.config.get("timestep_spacing") == "trailing":  # the Turbo models' mark
        return Drawing(steps=4, guidance=0, size=512)
    size = pipeline.unet.config.sample_size * pipeline.vae_scale_factor
    return Drawing(steps=30, guidance=5 if kind == _SDXL else 7.5, size=size)


class PictureCheck:
    """The classifier that sees every generated picture before anything else does."""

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
