"""The prompts of a GGUF model, from its file's template and vocabulary, and its projector."""

import ctypes
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import llama_cpp
from llama_cpp import mtmd_cpp as mtmd
from transformers.utils.chat_template_utils import render_jinja_template

from offline_eval.core.messages import Message
from offline_eval.engines.chat.call_formats import HANDOVERS
from offline_eval.engines.chat.templating import Prompt, Templater
from offline_eval.engines.chat.tool_turns import Turn
from offline_eval.engines.launch import USUAL_CONTEXT, Launch
from offline_eval.util.errors import CallError, InputError, unknown

_SETTINGS = ("image_min_tokens", "image_max_tokens")


class GgufPrompter(Templater):
    def __init__(self, launch: Launch, model: Any) -> None:
        self.vocabulary = vocabulary = llama_cpp.llama_model_get_vocab(model)
        self.size: int = llama_cpp.llama_vocab_n_tokens(vocabulary)
        every = range(self.size)
        self.end_tokens = [n for n in every if llama_cpp.llama_vocab_is_eog(vocabulary, n)]
        usual, for_tools = (
            llama_cpp.llama_model_chat_template(model, n) for n in (None, b"tool_use")
        )
        template = usual and usual.decode()
        if usual and for_tools:
            template = {"default": template, "tool_use": for_tools.decode()}
        ends = {"bos_token": llama_cpp.llama_vocab_bos, "eos_token": llama_cpp.llama_vocab_eos}
        self._variables = {key: self._spelling(get(vocabulary)) for key, get in ends.items()}
        adds_start = llama_cpp.llama_vocab_get_add_bos(vocabulary)
        self._start: str = self._variables["bos_token"] if adds_start else ""
        self._variables |= launch.template_options
        self._marker: str = mtmd.mtmd_default_marker().decode()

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


class Chunks:
    """A prompt's text and images, prepared and not yet read."""

    def __init__(self) -> None:
        self.pointer: Any = mtmd.mtmd_input_chunks_init()
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, self.pointer)

    def __len__(self) -> int:
        return int(mtmd.mtmd_helper_get_n_tokens(self.pointer))


class Projector:
    def __init__(self, launch: Launch, model: Any, threads: int) -> None:
        parameters = mtmd.mtmd_context_params_default()
        parameters.use_gpu, parameters.n_threads = launch.device == "cuda", threads
        parameters.print_timings = parameters.warmup = False
        for key, value in launch.processor.items():
            if key not in _SETTINGS:
                raise InputError(f"on llama.cpp: {unknown('image setting', key, _SETTINGS)}")
            setattr(parameters, key, value)
        path = launch.checkpoint.path / str(launch.checkpoint.projector)
        self._context: Any = mtmd.mtmd_init_from_file(bytes(path), model, parameters)
        if not self._context or not mtmd.mtmd_support_vision(self._context):
            raise InputError(f"{path} is not a vision projector for {launch.checkpoint.source}")

    def prepare(self, prompt: Prompt) -> Chunks:
        chunks, data = Chunks(), prompt.text.encode()
        text = mtmd.mtmd_input_text(data, len(data), False, True)
        with ExitStack() as stack:
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * len(prompt.images))()
            for number, image in enumerate(prompt.images):
                rgb = image.tobytes()
                pixels = (ctypes.c_uint8 * len(rgb)).from_buffer_copy(rgb)
                bitmaps[number] = mtmd.mtmd_bitmap_init(image.width, image.height, pixels)
                stack.callback(mtmd.mtmd_bitmap_free, bitmaps[number])
            if code := mtmd.mtmd_tokenize(
                self._context, chunks.pointer, ctypes.pointer(text), bitmaps, len(bitmaps)
            ):
                raise CallError(f"llama.cpp could not prepare the images (code {code})")
        return chunks

    def read(self, chunks: Chunks, context: Any, sequence: int, at_once: int) -> int:
        """Prefill a prompt with images, and give the position of the next token."""
        position = llama_cpp.llama_pos(0)
        out = ctypes.byref(position)
        if code := mtmd.mtmd_helper_eval_chunks(
            self._context, context, chunks.pointer, 0, sequence, at_once, True, out
        ):
            raise CallError(f"llama.cpp could not read the images (code {code})")
        return int(position.value)

    def close(self) -> None:
        mtmd.mtmd_free(self._context)
