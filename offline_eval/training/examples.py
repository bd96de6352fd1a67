"""Turns a row into tokens and labels, with the prompt that an engine would give the model."""

from pathlib import Path
from typing import Any

import torch

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.media.images import Picture
from offline_eval.training.rows import Row
from offline_eval.util.errors import CallError, InputError

IGNORED = -100


def encode(row: Row, folder: Path, prompter: Prompter) -> dict[str, Any]:
    """Encode a batch of one. Prompt and completion are tokenised apart, to mask the prompt."""
    messages = []
    for said in row.prompt:
        images = [Picture(png=(folder / name).read_bytes()) for name in said.images]
        messages.append(Message(role=said.role, text=said.text, images=images))
    opening = messages.pop().text if messages[-1].role == "assistant" else ""
    try:
        prompt, rest = prompter.with_answer(ChatRequest(messages=messages), opening, row.completion)
        inputs = dict(prompter.encode([prompt]))
        target = prompter.tokenizer(rest, add_special_tokens=False, return_tensors="pt").input_ids
        prompter.room(inputs["input_ids"].shape[1] + target.shape[1], 0)
    except CallError as error:
        raise InputError(f"the row {row.id} cannot be trained on: {error}") from None

    ids = inputs.pop("input_ids")
    for name, value in inputs.items():
        if name == "cross_attention_mask":
            more = value[:, -1:].expand(-1, target.shape[1], *value.shape[2:])
        elif getattr(value, "shape", None) == ids.shape:  # a mask, or which tokens are an image's
            more = torch.full(target.shape, name == "attention_mask", dtype=value.dtype)
        else:
            continue
        inputs[name] = torch.cat([value, more], dim=1)
    return inputs | {
        "input_ids": torch.cat([ids, target], dim=1),
        "labels": torch.cat([torch.full_like(ids, IGNORED), target], dim=1),
    }
