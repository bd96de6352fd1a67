"""Tiny random LoRA adapters for tiny_targets.py, as PEFT saves them."""

import peft
import torch

from tests.engines import tiny_targets


def tuned(model, layers, **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=4, target_modules=layers, init_lora_weights=False, **options)
    return peft.get_peft_model(model, config).eval()


def save_as(model, base, folder, **options):
    model.peft_config["default"].base_model_name_or_path = str(base)
    model.save_pretrained(folder, **options)
    return str(folder)


def save(name, base, folder, layers=("q_proj", "down_proj")):
    model = tuned(tiny_targets.make(name)[0], list(layers))
    return save_as(model, base, folder, save_embedding_layers=False)
