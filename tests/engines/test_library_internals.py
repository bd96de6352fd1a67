"""These fail when a release of transformers changes a private or undocumented part that we use.

test_cpu_linear.py does so for torch's oneDNN operators. Under `-m vllm`, the heartbeat test in
test_contract.py does so for vLLM's output processor.
"""

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.utils.chat_template_utils import render_jinja_template

from offline_eval.engines.transformers.attention import use_lean_attention
from offline_eval.engines.transformers.kv_batch import KVBatch, adapt


def tiny(attention="sdpa"):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 8}
    config = LlamaConfig(num_hidden_layers=1, attn_implementation=attention, **sizes)
    return LlamaForCausalLM(config).eval()


@pytest.mark.parametrize(("before", "after"), [("sdpa", "lean_sdpa"), ("eager", "eager")])
def test_a_config_says_which_attention_its_model_uses(before, after):
    use_lean_attention(model := tiny(before))
    assert model.config._attn_implementation == after


@torch.inference_mode()
def test_a_model_gives_positions_that_skip_left_padding():
    adapt(model := tiny())
    mask = torch.tensor([[0, 0, 1], [1, 1, 1]])
    batch, _ = KVBatch.prefill(model, {"input_ids": mask * 5, "attention_mask": mask})
    assert batch.positions.tolist() == [[0], [2]]


def test_a_template_is_rendered_with_no_tokenizer_as_gguf_models_need():
    template = "{{ bos_token }}{{ messages[0].content }}{{ '>' if add_generation_prompt }}"
    turns = [{"role": "user", "content": "Hi"}]
    (text,), _ = render_jinja_template(
        [turns], chat_template=template, add_generation_prompt=True, bos_token="<s>"
    )
    assert text == "<s>Hi>"
