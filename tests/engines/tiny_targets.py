"""Tiny random checkpoints of the targets' real classes, made with no download.

The templates are ours, in the shape of the real ones. Heads are as wide as vLLM's kernels need.
"""

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers

END, START, STOP = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
TEXT = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": 258,
}
ROPE = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [16, 8, 8]}
QWEN_VISION = {"depth": 2, "hidden_size": 128, "intermediate_size": 64, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 256, "initializer_range": 0.1}
AUDIO = {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 64, "d_model": 128}
AUDIO |= {"output_dim": 256, "initializer_range": 0.1}
QWEN_TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "audio_token": "<|audio_pad|>",
    "vision_bos_token": "<|vision_start|>",
    "vision_eos_token": "<|vision_end|>",
    "audio_bos_token": "<|audio_start|>",
    "audio_eos_token": "<|audio_end|>",
}
OMNI_2_5_TOKENS = {
    "image_token": "<|IMAGE|>",
    "video_token": "<|VIDEO|>",
    "audio_token": "<|AUDIO|>",
} | {key: f"<|{key[:-6]}|>" for key in QWEN_TOKENS if key.count("_") == 2}
PIXELS = {"shortest_edge": 56 * 56, "longest_edge": 224 * 224}


def template(image="", audio=""):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% elif part.type == 'audio' %}}{audio}"
        "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
        "<|im_start|>assistant\n"
    )


def tokenizer(named=None, others=()):
    """One token a byte. Gives it, and the ids of the named tokens."""
    named = named or {}
    spellings = [*sorted(pre_tokenizers.ByteLevel.alphabet()), END, START, STOP]
    spellings += [*named.values(), *others]
    made = transformers.Qwen2Tokenizer(
        vocab={spelling: number for number, spelling in enumerate(spellings)},
        merges=[],
        eos_token=STOP,
        extra_special_tokens=named,
    )
    made.add_tokens([START, *others], special_tokens=True)
    return made, {f"{key}_id": spellings.index(spelling) for key, spelling in named.items()}


def _text():
    words, _ = tokenizer()
    words.chat_template = template()
    return transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**TEXT)), words


def _internvl(tile=56, text=TEXT):
    named = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    words, ids = tokenizer(named | {"context_image_token": "<IMG_CONTEXT>"})
    vision = {"hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"intermediate_size": 64, "image_size": [tile, tile], "initializer_range": 0.1}
    config = transformers.InternVLConfig(
        vision_config=vision,
        text_config=text | {"model_type": "qwen2"},
        image_token_id=ids["context_image_token_id"],
        image_seq_length=(tile // 28) ** 2,
        tie_word_embeddings=False,
    )
    size = {"height": tile, "width": tile}
    return transformers.InternVLForConditionalGeneration(config), transformers.InternVLProcessor(
        transformers.GotOcr2ImageProcessor(size=size),
        words,
        transformers.InternVLVideoProcessor(size=size),
        image_seq_length=(tile // 28) ** 2,
        chat_template=template("<IMG_CONTEXT>\n"),
    )


def _qwen_parts(tokens, patch_size=14):
    words, ids = tokenizer(tokens)
    ids = {key.replace("_bos_", "_start_").replace("_eos_", "_end_"): n for key, n in ids.items()}
    image, audio = (
        tokens[f"{side}_bos_token"] + tokens[f"{kind}_token"] + tokens[f"{side}_eos_token"]
        for side, kind in (("vision", "image"), ("audio", "audio"))
    )
    return ids, {
        "image_processor": transformers.Qwen2VLImageProcessor(size=PIXELS, patch_size=patch_size),
        "video_processor": transformers.Qwen2VLVideoProcessor(size=PIXELS, patch_size=patch_size),
        "tokenizer": words,
        "chat_template": template(image, audio),
    }


def _qwen_vl(text=TEXT):
    ids, parts = _qwen_parts(QWEN_TOKENS)
    config = transformers.Qwen2_5_VLConfig(
        text_config=text | {"rope_parameters": dict(ROPE)},
        vision_config=QWEN_VISION | {"fullatt_block_indexes": [1]},
        **{key: number for key, number in ids.items() if "audio" not in key},
    )
    model = transformers.Qwen2_5_VLForConditionalGeneration(config)
    return model, transformers.Qwen2_5_VLProcessor(**parts)


def _ears():
    return transformers.WhisperFeatureExtractor(feature_size=128, chunk_length=4)


def _omni_2_5():
    ids, parts = _qwen_parts(OMNI_2_5_TOKENS)
    thinker = {
        key.replace("_id", "_index") if key.count("_") == 2 else key: n for key, n in ids.items()
    }
    thinker |= {
        "text_config": TEXT | {"rope_parameters": dict(ROPE)},
        "vision_config": QWEN_VISION | {"fullatt_block_indexes": [1]},
        "audio_config": AUDIO,
        "initializer_range": 0.1,
    }
    config = transformers.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False)
    model = transformers.Qwen2_5OmniForConditionalGeneration(config)
    return model, transformers.Qwen2_5OmniProcessor(feature_extractor=_ears(), **parts)


def _omni_3():
    ids, parts = _qwen_parts(QWEN_TOKENS, patch_size=16)
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    rope = ROPE | {"mrope_section": [12, 10, 10], "mrope_interleaved": True, "interleaved": True}
    thinker = ids | {
        "text_config": TEXT | experts | {"rope_parameters": rope, "head_dim": 64},
        "vision_config": QWEN_VISION
        | {"deepstack_visual_indexes": [0], "num_position_embeddings": 64, "image_size": 128}
        | {"apply_vit_abs_pos_embed": True},
        "audio_config": AUDIO | {"downsample_hidden_size": 8},
        "position_id_per_seconds": 13,
        "initializer_range": 0.1,
    }
    config = transformers.Qwen3OmniMoeConfig(thinker_config=thinker, enable_audio_output=False)
    model = transformers.Qwen3OmniMoeForConditionalGeneration(config)
    return model, transformers.Qwen3OmniMoeProcessor(feature_extractor=_ears(), **parts)


TARGETS = {
    "text": _text,
    "internvl3": _internvl,
    "qwen2.5-vl": _qwen_vl,
    "qwen2.5-omni": _omni_2_5,
    "qwen3-omni": _omni_3,
}


def make(name):
    torch.manual_seed(0)
    return TARGETS[name]()


def save_with_real_tiles(name, folder):
    torch.manual_seed(0)
    text = TEXT | {"max_position_embeddings": 8192}
    for part in _internvl(448, text) if name == "internvl3" else _qwen_vl(text):
        part.save_pretrained(folder)
    return str(folder)


def save(name, folder):
    model, processor = make(name)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    if "omni" in name:  # the published checkpoints hold the speech models too
        path = folder / "model.safetensors"
        tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
        save_file(tensors | {"talker.codec_head.weight": torch.zeros(1000, 1000)}, path)
    return str(folder)


def save_with_a_token_too_many(folder):
    """An InternVL3 whose tokenizer's last token has no embedding."""
    _, processor = make("internvl3")
    size = len(processor.tokenizer)
    text = TEXT | {"max_position_embeddings": 8192, "vocab_size": size}
    model, processor = _internvl(448, text)
    processor.tokenizer.add_tokens(["<extra>"], special_tokens=True)
    for part in (model, processor):
        part.save_pretrained(folder)
    return str(folder)
