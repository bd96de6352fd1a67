"""A GGUF model's vision projector, which turns images into what the model reads."""

import ctypes
import weakref
from contextlib import ExitStack
from typing import Any

import llama_cpp
from llama_cpp import mtmd_cpp as mtmd

from offline_eval.engines.chat.templating import Prompt
from offline_eval.engines.launch import Launch
from offline_eval.util.errors import CallError, InputError, unknown

_SETTINGS = ("image_min_tokens", "image_max_tokens")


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
