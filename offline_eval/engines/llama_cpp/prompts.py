"""The prompts of a GGUF model, from the template and the vocabulary in its file."""

import ctypes
from collections.abc import Sequence
from typing import Any

import llama_cpp
from llama_cpp import mtmd_cpp
from transformers.utils.chat_template_utils import render_jinja_template

from offline_eval.core.messages import Message
from offline_eval.engines.chat.call_formats import HANDOVERS
from offline_eval.engines.chat.templating import Templater
from offline_eval.engines.chat.tool_turns import Turn
from offline_eval.engines.launch import USUAL_CONTEXT, Launch


class GgufPrompter(Templater):
    def __init__(self, launch: Launch, model: Any) -> None:
        self.vocabulary = vocabulary = llama_cpp.llama_model_get_vocab(model)
        self.size: int = llama_cpp.llama_vocab_n_tokens(vocabulary)
        every = range(self.size)
        self.end_tokens = [n for n in every if llama_cpp.llama_vocab_is_eog(vocabulary, n)]
        own, for_tools = (
            llama_cpp.llama_model_chat_template(model, n) for n in (None, b"tool_use")
        )
        template = own and own.decode()
        if own and for_tools:
            template = {"default": template, "tool_use": for_tools.decode()}
        ends = {"bos_token": llama_cpp.llama_vocab_bos, "eos_token": llama_cpp.llama_vocab_eos}
        self._variables = {key: self._spelling(get(vocabulary)) for key, get in ends.items()}
        adds_start = llama_cpp.llama_vocab_get_add_bos(vocabulary)
        self._start: str = self._variables["bos_token"] if adds_start else ""
        self._variables |= launch.template_options
        self._marker: str = mtmd_cpp.mtmd_default_marker().decode()

        spelt = map(self.encode, HANDOVERS)
        self.handovers = [tokens[0] for tokens in spelt if len(tokens) == 1]
        control = (n for n in every if llama_cpp.llama_vocab_is_control(vocabulary, n))
        context = min(llama_cpp.llama_model_n_ctx_train(model), launch.max_context or USUAL_CONTEXT)
        special = map(self._spelling, control)
        super().__init__(launch, template, context, special, inert=[self._marker])

    def encode(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (llama_cpp.llama_token * (2 * len(data) + 1))()
        count = llama_cpp.llama_tokenize(
            self.vocabulary, data, len(data), tokens, len(tokens), False, True
        )
        if count < 0:
            raise ValueError("llama.cpp could not split the prompt into tokens")
        return list(tokens[:count])

    def decode(self, tokens: Sequence[int], *, special: bool) -> str:
        """Decode token by token, because llama_detokenize changes the spaces around punctuation."""
        buffer, pieces = ctypes.create_string_buffer(1024), []
        for token in tokens:
            size = llama_cpp.llama_token_to_piece(
                self.vocabulary, token, buffer, len(buffer), 0, special
            )
            if size < 0:
                raise ValueError(f"token {token} is too long to spell")
            pieces.append(buffer.raw[:size])
        return b"".join(pieces).decode(errors="replace")

    def _spelling(self, token: int) -> str:
        return self.decode([token], special=True) if token >= 0 else ""

    def _fill(self, turns: list[Turn], open_turn: bool, tools: list[Turn] | None) -> str:
        (text,), _ = render_jinja_template(
            [turns],
            chat_template=self._template_for(tools),
            add_generation_prompt=open_turn,
            **self._variables | ({"tools": tools} if tools else {}),
        )
        return self._start + str(text).removeprefix(self._start)

    def _turn(self, message: Message) -> Turn:
        """llama.cpp puts each image, with the model's own tokens around it, at its marker."""
        text = self._marker * len(message.images) + message.text
        return super()._turn(message.model_copy(update={"text": text}))
