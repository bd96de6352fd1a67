"""Whisper, decoded greedily. It says when it heard no speech, or is unsure of what it wrote."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor
from transformers import (
    DynamicCache,
    EncoderDecoderCache,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

from offline_eval.core.messages import Transcript
from offline_eval.engines import heartbeat
from offline_eval.engines.launch import Launch
from offline_eval.engines.micro_batcher import MicroBatcher
from offline_eval.engines.torch_models import load_whole, update_threads
from offline_eval.engines.transformers.kv_batch import adapt
from offline_eval.media.audio import RATE, Sound
from offline_eval.util.errors import InputError

# Whisper's own rule also wants a low log-probability, but it can invent words with confidence.
_NO_SPEECH = 0.5
_LEAST_LOGPROB = -1.0  # the mean under which Whisper's own decoder takes a transcript for failed
Samples = NDArray[Any]
_FRAME = RATE // 50
_LONGEST, _SHORTEST, _GAP = 1500, 750, 10  # frames: 30 s, 15 s and the 0.2 s between two words
_PAUSE = 50  # frames of silence that are kept
_SILENCE = 1e-4  # of full scale: three steps of 16 bits, which is only dither
_STEADY = 2  # speech rises far more than this over its quiet moments, and hiss or a hum does not


class WhisperTranscriber:
    def __init__(self, launch: Launch) -> None:
        path, source = launch.checkpoint.path, launch.checkpoint.source
        model = load_whole(WhisperForConditionalGeneration, path, source, dtype=torch.float32)
        adapt(model)
        self._model, self._settings = model.to(launch.device), model.generation_config
        if getattr(self._settings, "no_timestamps_token_id", None) is None:
            raise InputError(f"{source} lacks the generation_config.json of a Whisper model")
        self._processor = WhisperProcessor.from_pretrained(path, local_files_only=True)
        self.facts = {"dtype": "float32"}
        self._windows = MicroBatcher(self._transcribe, launch.batch_limit)

    async def transcribe(self, sound: Sound) -> Transcript:
        parts = await self._windows.all(await asyncio.to_thread(list, windows(sound.samples())))
        text = " ".join(part.text for part in parts if part.text)
        return Transcript(text=text, doubt=next((p.doubt for p in parts if p.doubt), None))

    @torch.inference_mode()
    def _transcribe(self, batch: list[Samples]) -> list[Transcript]:
        update_threads()
        features = self._processor.feature_extractor(batch, sampling_rate=RATE, return_tensors="pt")
        encoded = self._model.get_encoder()(features.input_features.to(self._model.device))
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

        def step(ids: Tensor) -> Tensor:
            given = {"encoder_outputs": encoded, "decoder_input_ids": ids, "cache": cache}
            logits: Tensor = self._model(**given, use_cache=True).logits
            return logits[:, -1]

        logits = step(self._column(self._settings.decoder_start_token_id, len(batch)))
        # The token for "no speech" has two spellings, and always comes just before this one.
        speechless = logits.softmax(-1)[:, self._settings.no_timestamps_token_id - 1] > _NO_SPEECH
        tokens, logprobs = self._decode(step, self._prompt(logits), speechless)
        return list(map(self._transcript, tokens.tolist(), logprobs.tolist()))

    def _column(self, token: int, rows: int) -> Tensor:
        return torch.full((rows, 1), token, device=self._model.device)

    def _prompt(self, logits: Tensor) -> Tensor:
        """Each row's likeliest language and the task, unless the model knows only English."""
        settings, rows = self._settings, len(logits)
        parts = []
        if getattr(settings, "is_multilingual", False):
            languages = torch.tensor(list(settings.lang_to_id.values()), device=logits.device)
            parts.append(languages[logits[:, languages].argmax(-1, keepdim=True)])
            parts.append(self._column(settings.task_to_id["transcribe"], rows))
        return torch.cat([*parts, self._column(settings.no_timestamps_token_id, rows)], dim=1)

    def _decode(
        self, step: Callable[[Tensor], Tensor], ids: Tensor, done: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each row's tokens and their log-probabilities. A row that is `done` has only its end."""
        settings, end = self._settings, self._processor.tokenizer.eos_token_id
        barred = [*(settings.suppress_tokens or ()), *(settings.begin_suppress_tokens or ())]
        tokens, logprobs = [], []
        for _ in range(self._model.config.max_target_positions - ids.shape[1]):
            logits = step(ids)
            logits[:, barred] = -torch.inf
            # The tokens after the end are of languages, tasks and times.
            logprob, token = logits[:, : end + 1].log_softmax(-1).max(-1)
            tokens.append(token := token.masked_fill(done, end))
            logprobs.append(logprob.masked_fill(done, 0))
            heartbeat.beat()
            if (done := token == end).all():
                break
            ids, barred = token[:, None], list(settings.suppress_tokens or ())
        return torch.stack(tokens, dim=1), torch.stack(logprobs, dim=1)

    def _transcript(self, tokens: list[int], logprobs: list[float]) -> Transcript:
        tokenizer = self._processor.tokenizer
        text = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        ).strip()
        if tokenizer.eos_token_id not in tokens:
            return Transcript(text=text, doubt="the transcriber did not come to an end")
        sure = sum(logprobs) / (tokens.index(tokenizer.eos_token_id) + 1) >= _LEAST_LOGPROB
        return Transcript(text=text, doubt=None if sure else "the transcriber is unsure of it")


def windows(samples: Samples) -> Iterator[Samples]:
    """Cut a recording into stretches of up to 30 seconds. Silence and steady noise give none.

    Long silences are shortened, as Whisper may stop at one, or invent words for it.
    """
    frames = np.pad(samples, (0, -len(samples) % _FRAME)).reshape(-1, _FRAME)
    sounds = frames.std(axis=1) > _SILENCE
    near = sliding_window_view(np.pad(sounds, _PAUSE // 2), _PAUSE + 1).any(axis=1)
    frames = frames[near]
    while len(frames):
        end = len(frames) if len(frames) <= _LONGEST else _quietest(frames)
        window, frames = frames[:end], frames[end:]
        if (levels := window.std(axis=1)).max() > _STEADY * np.percentile(levels, 5):
            yield window.ravel() / np.abs(window).max()


def _quietest(frames: Samples) -> int:
    """Where to cut, so that no word is split."""
    levels = frames[_SHORTEST:_LONGEST].std(axis=1)
    return _SHORTEST + int(sliding_window_view(levels, _GAP).sum(axis=1).argmin()) + _GAP // 2
