"""Tiny random checkpoints of the image models' real classes, made with no download."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import diffusers
import open_clip
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import pre_tokenizers

CLIP_TEXT = {"vocab_size": 514, "hidden_size": 32, "intermediate_size": 32, "projection_dim": 32}
CLIP_TEXT |= {"num_hidden_layers": 2, "num_attention_heads": 2}
CLIP_TEXT |= {"bos_token_id": 512, "eos_token_id": 513}
BLOCKS = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4}


def _tokenizer(most_tokens: int = 77) -> Any:
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    spellings = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {spelling: number for number, spelling in enumerate(spellings)}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=most_tokens)


def _common(**vae: Any) -> dict[str, Any]:
    return {
        "vae": diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
            **BLOCKS,
            **vae,
        ),
        "text_encoder": transformers.CLIPTextModel(transformers.CLIPTextConfig(**CLIP_TEXT)),
        "tokenizer": _tokenizer(),
    }


def _unet(**settings: Any) -> Any:
    return diffusers.UNet2DConditionModel(
        sample_size=16,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=2,
        **BLOCKS,
        **settings,
    )


def _stable_diffusion() -> Any:
    return diffusers.StableDiffusionPipeline(
        unet=_unet(cross_attention_dim=32),
        scheduler=diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
        **_common(),
    )


def _sdxl_turbo() -> Any:
    timing = {"addition_embed_type": "text_time", "addition_time_embed_dim": 8}
    second = transformers.CLIPTextModelWithProjection(transformers.CLIPTextConfig(**CLIP_TEXT))
    return diffusers.StableDiffusionXLPipeline(
        unet=_unet(cross_attention_dim=64, projection_class_embeddings_input_dim=80, **timing),
        scheduler=diffusers.EulerAncestralDiscreteScheduler(timestep_spacing="trailing"),
        text_encoder_2=second,
        tokenizer_2=_tokenizer(),
        **_common(),
    )


def _flux_schnell() -> Any:
    t5 = transformers.T5Config(
        vocab_size=514, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2
    )
    return diffusers.FluxPipeline(
        transformer=diffusers.FluxTransformer2DModel(
            in_channels=16,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=16,
            num_attention_heads=2,
            joint_attention_dim=32,
            pooled_projection_dim=32,
            axes_dims_rope=(4, 6, 6),
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        text_encoder_2=transformers.T5EncoderModel(t5),
        tokenizer_2=_tokenizer(512),
        **_common(shift_factor=0.1),
    )


PAINTERS = {"flux": _flux_schnell, "sdxl-turbo": _sdxl_turbo, "sd": _stable_diffusion}


def save_image_model(name: str, folder: Path, **options: Any) -> str:
    torch.manual_seed(0)
    PAINTERS[name]().save_pretrained(folder, **options)
    return str(folder)


def save_classifier(
    folder: Path, lean: float = 9.0, labels: Sequence[str] = ("normal", "nsfw")
) -> str:
    """It leans to its first label by that many logits, whatever the picture."""
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "image_size": 32}
    config = transformers.ViTConfig(num_attention_heads=2, id2label=dict(enumerate(labels)), **size)
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(config)
    model.classifier.bias.data[0] = lean
    model.save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return str(folder)


def save_clip(folder: Path) -> str:
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 77, "width": 32, "heads": 2, "layers": 1},
    }
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)
