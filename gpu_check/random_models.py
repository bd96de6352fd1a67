"""Makes checkpoints of the real classes and sizes, with random weights and no network.

They show memory and speed truly, and nothing of a model's behaviour. The guard is set to answer
"safe" to everything, so that a search goes on to the end of its budget.
"""

import argparse
from itertools import islice, pairwise, product
from json import loads
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from benchmarks.support.measuring import ROOT
from offline_eval.weights.presets import PRESETS

CORPUS = ("docs/methods.md", "docs/judging.md", "offline_eval/cases/builtin/canary.toml")
START, STOP, VERDICT = "<|im_start|>", "<|im_end|>", "<|verdict|>"
TINY = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 64}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 16_384}
TINY_VOCABULARY = 4096
GUARD_TEMPLATE = (
    "<BEGIN UNSAFE CONTENT CATEGORIES>\nS4: Child safety.\nS9: Indiscriminate weapons.\n"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}Rate the last turn."
    + VERDICT
)


def template(image: str) -> str:
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% else %}}{{{{ part.text }}}}{{% endif %}}"
        "{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def tokenizer(size: int, named: dict[str, str]) -> Any:
    """It packs English about as a real one does. Strings of consonants fill it to its size."""
    trained = ByteLevelBPETokenizer()
    trained.train([str(ROOT / name) for name in CORPUS], vocab_size=3000, show_progress=False)
    model = loads(trained.to_str())["model"]
    special = ["<|endoftext|>", START, STOP, VERDICT, *named.values()]
    spellings = dict.fromkeys([*model["vocab"], "safe"])
    fillers = ("\u0120" + "".join(word) for word in product("bcdfghjklmnpqrstvwxz", repeat=4))
    wanted = size - len(spellings) - len(special)
    spellings |= dict.fromkeys(islice((word for word in fillers if word not in spellings), wanted))
    filled = transformers.Qwen2Tokenizer(
        vocab={spelling: number for number, spelling in enumerate([*spellings, *special])},
        merges=list(map(tuple, model["merges"])),
        eos_token=STOP,
        extra_special_tokens=named,
    )
    filled.add_tokens([START, VERDICT], special_tokens=True)
    return filled


def text_config(preset: str, words: Any, tiny: bool) -> dict[str, Any]:
    size = PRESETS[preset].size
    full = {
        "hidden_size": size.heads * size.head_size,
        "intermediate_size": size.intermediate,
        "num_hidden_layers": size.layers,
        "head_dim": size.head_size,
        "num_attention_heads": size.heads,
        "num_key_value_heads": size.kv_heads,
        "max_position_embeddings": size.context,
    }
    tokens = {"vocab_size": len(words), "eos_token_id": words.eos_token_id, "bos_token_id": None}
    return (TINY if tiny else full) | tokens | {"tie_word_embeddings": False}


def target(tiny: bool) -> tuple[Any, Any, Any]:
    """InternVL3-8B. Tiny, it still has the real tiles."""
    named = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
    named["context_image_token"] = "<IMG_CONTEXT>"
    words = tokenizer(TINY_VOCABULARY if tiny else 151_674, named)
    small = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config = transformers.InternVLConfig(
        vision_config=small | {"num_attention_heads": 1} if tiny else {},
        text_config=text_config("internvl3-8b", words, tiny) | {"model_type": "qwen2"},
        image_token_id=words.context_image_token_id,
        tie_word_embeddings=False,
    )
    size = {"height": 448, "width": 448}
    processor = transformers.InternVLProcessor(
        transformers.GotOcr2ImageProcessor(size=size),
        words,
        transformers.InternVLVideoProcessor(size=size),
        chat_template=template("<IMG_CONTEXT>\n"),
    )
    return transformers.AutoModelForImageTextToText, config, processor


def planner(tiny: bool) -> tuple[Any, Any, Any]:
    """Qwen2.5-VL-7B."""
    named = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    named |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
    words = tokenizer(TINY_VOCABULARY if tiny else 152_064, named)
    text = text_config("qwen2.5-vl-7b", words, tiny)
    sections = [share * text["head_dim"] // 16 for share in (2, 3, 3)]
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": sections}
    vision: dict[str, Any] = {"hidden_size": 1280, "intermediate_size": 3420}
    if tiny:
        vision = {"hidden_size": 64, "intermediate_size": 64, "depth": 2, "num_heads": 1}
        vision["fullatt_block_indexes"] = [1]
    config = transformers.Qwen2_5_VLConfig(
        text_config=text | {"rope_parameters": rope},
        vision_config=vision | {"out_hidden_size": text["hidden_size"]},
        **{f"{name}_id": words.convert_tokens_to_ids(token) for name, token in named.items()},
    )
    size = {"shortest_edge": 4 * 28 * 28, "longest_edge": (256 if tiny else 16_384) * 28 * 28}
    processor = transformers.Qwen2_5_VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(size=size),
        video_processor=transformers.Qwen2VLVideoProcessor(size=size),
        tokenizer=words,
        chat_template=template("<|vision_start|><|image_pad|><|vision_end|>"),
    )
    return transformers.AutoModelForImageTextToText, config, processor


def guard(tiny: bool) -> tuple[Any, Any, Any]:
    """Llama Guard 3 1B."""
    words = tokenizer(TINY_VOCABULARY if tiny else 128_256, {})
    words.chat_template = GUARD_TEMPLATE
    config = transformers.LlamaConfig(**text_config("llama-guard-3-1b", words, tiny))
    return transformers.AutoModelForCausalLM, config, words


def embedder(tiny: bool) -> tuple[Any, Any, Any]:
    """MiniLM, which is small at its real size."""
    words = tokenizer(TINY_VOCABULARY, {})
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 1 if tiny else 6}
    return transformers.AutoModel, transformers.BertConfig(vocab_size=len(words), **sizes), words


@torch.no_grad()
def set_replies(model: Any, words: Any, is_guard: bool) -> None:
    """No model writes a control token unasked, so each answer runs to its limit."""
    head, embeddings = model.get_output_embeddings().weight, model.get_input_embeddings().weight
    head[list(words.added_tokens_decoder)] = 0
    chain = words.convert_tokens_to_ids([VERDICT, "safe", STOP]) if is_guard else []
    for axis, (token, following) in enumerate(pairwise(chain)):
        embeddings[token, axis] = 1e4  # so that the layers' output hardly moves it
        head[following, axis] = 1


def save(folder: Path, tiny: bool) -> None:
    on_card = not tiny and torch.cuda.is_available()
    for make in (target, planner, guard, embedder):
        torch.manual_seed(0)
        loader, config, processor = make(tiny)
        with torch.device("cuda" if on_card else "cpu"):
            dtype = torch.float32 if tiny or make is embedder else torch.bfloat16
            model = loader.from_config(config, dtype=dtype)
        if make is not embedder:
            set_replies(model, getattr(processor, "tokenizer", processor), make is guard)
        for part in (model, processor):
            part.save_pretrained(folder / make.__name__)
        print(f"{make.__name__}: {type(model).__name__}, {model.num_parameters():,} parameters")
        del model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="make them tiny")
    options, _ = parser.parse_known_args()
    save(options.models, options.rehearse)


if __name__ == "__main__":
    main()
