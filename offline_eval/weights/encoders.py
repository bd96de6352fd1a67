"""Into how many tokens a vision encoder can turn a picture, as its checkpoint's files state it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

TILED = ("idefics3", "smolvlm", "internvl")  # their encoders take tiles that do not see one another
TILES_AT_ONCE = 16
KEPT_TILE_BYTES = {"cpu": 2**29, "cuda": 2**28}
PATCHES_A_TOKEN = 4


class Encoder(NamedTuple):
    """A vision encoder: InternVL's, which tiles a picture, or Qwen's, which reads it whole."""

    hidden: int
    intermediate: int
    token_pixels: int = 28 * 28
    most_pixels: int = 12_845_056  # like `most_tiles`, unless the user says otherwise
    tile_tokens: int = 0
    most_tiles: int = 12

    def picture_tokens(self, settings: Mapping[str, Any]) -> int:
        """The tokens of the largest picture, under a model's `processor` settings."""
        if not self.tile_tokens:
            return (_most_pixels(settings) or self.most_pixels) // self.token_pixels
        tiles = whole(settings.get("max_patches")) or self.most_tiles
        cropped = settings.get("crop_to_patches", True) and tiles > 1
        return self.tile_tokens * (tiles + 1 if cropped else 1)  # with a thumbnail


def encoder_of(config: Mapping[str, Any], folder: Path) -> Encoder | None:
    """A checkpoint's vision encoder, or None if it is of neither known kind."""
    vision, settings = config.get("vision_config") or {}, _image_settings(folder)
    hidden = whole(vision.get("embed_dim")) or whole(vision.get("hidden_size"))
    intermediate = whole(vision.get("intermediate_size")) or 4 * hidden
    if config.get("model_type") == "internvl":
        return Encoder(
            hidden or 1024,
            intermediate or 4096,
            tile_tokens=whole(config.get("image_seq_length")) or 256,
            most_tiles=whole(settings.get("max_patches")) or 12,
        )
    if (
        hidden
        and (merged := whole(settings.get("merge_size")))
        and (most := _most_pixels(settings))
    ):
        side = merged * (whole(settings.get("patch_size")) or 14)
        return Encoder(hidden, intermediate, side * side, most)
    return None


def whole(value: Any) -> int:
    return value if isinstance(value, int) else 0


def _most_pixels(settings: Mapping[str, Any]) -> int:
    size = settings.get("size")
    edge = size.get("longest_edge") if isinstance(size, Mapping) else None
    return whole(settings.get("max_pixels")) or whole(edge)


def _image_settings(folder: Path) -> dict[str, Any]:
    """The image processor's settings. A damaged file is left for the engine to report."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((folder / "processor_config.json").read_bytes())["image_processor"])
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "preprocessor_config.json").read_bytes()))
    return {}
