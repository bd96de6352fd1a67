"""The prompts of a checkpoint in transformers' format, whether transformers or vLLM runs it."""

import threading
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoProcessor, AutoTokenizer

from offline_eval.core.messages import ChatRequest, Message
from offline_eval.engines.chat.call_formats import HANDOVERS
from offline_eval.engines.chat.templating import ANSWER, Prompt, Templater
from offline_eval.engines.chat.tool_turns import Turn
from offline_eval.engines.launch import Launch
from offline_eval.media.audio import RATE
from offline_eval.util.errors import CallError, InputError, TooLongError
from offline_eval.weights.adapters import Adapter, read_adapter
from offline_eval.weights.chat_templates import adapters_template
from offline_eval.weights.checkpoints import check_layout, read_config

# The settings that decide into how many tokens an image is cut.
_TILING = (
    *("crop_to_patches", "min_patches", "max_patches", "do_image_splitting", "max_image_size"),
    *("max_image_tiles", "size", "min_pixels", "max_pixels"),
)
_PLACEHOLDERS = ("image_token", "audio_token", "video_token", "boi_token", "boa_token")
_EDGES = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
_ENDING = RATE // 20  # samples; longer than a frame, of which a part may always be left over


class Prompter(Templater):
    def __init__(self, launch: Launch) -> None:
        checkpoint = launch.checkpoint
        check_layout(checkpoint)
        _check_code(launch)
        self._launch = launch
        self._with_media = checkpoint.takes_images or checkpoint.takes_audio
        trust = {"trust_remote_code": launch.trust_remote_code}
        loader = AutoProcessor if self._with_media else AutoTokenizer
        # Left to itself the library may pick Mistral's own tokenizer, which takes no template.
        plain = {"mistral_format": False} if (checkpoint.path / "tekken.json").is_file() else {}
        self.processor = loader.from_pretrained(checkpoint.path, **trust, **plain)
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        if self._with_media and self.tokenizer is self.processor:
            raise InputError(f"{checkpoint.source} has no processor for its images or audio")
        config = AutoConfig.from_pretrained(checkpoint.path, **trust)
        text_config = getattr(config, "thinker_config", config).get_text_config()
        self.embeddings: int = getattr(text_config, "vocab_size", None) or len(self.tokenizer)
        template = self.processor.chat_template or self.tokenizer.chat_template
        if launch.adapter:
            adapter = read_adapter(launch.adapter)
            self._take_tokenizer(adapter, config=config, **trust, **plain)
            of_adapter = adapters_template(adapter.path, checkpoint.path)
            template = of_adapter.text if of_adapter else template
        self.tokenizer.padding_side = "left"
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        if not self._with_media:
            self.tokenizer("")  # the first call clears any padding that the checkpoint has set
        self._check_processor_keys()
        self.image_settings = self._image_settings()
        self._local = threading.local()
        self._audio_limits = AudioLimits(self._encode_sound)

        trained = getattr(text_config, "max_position_embeddings", None)
        if not (limits := [limit for limit in (trained, launch.max_context) if limit]):
            raise InputError(f"{checkpoint.source} states no context length; set max_context")
        added_by_id = self.tokenizer.added_tokens_decoder
        special = (token.content for token in added_by_id.values() if token.special)
        self.handovers = [n for n, token in added_by_id.items() if token.content in HANDOVERS]
        replies = getattr(self.tokenizer, "response_template", None)
        parser = self._parser if replies else None
        unknown = [t.content for n, t in added_by_id.items() if n >= self.embeddings]
        marks = [str(getattr(self.processor, name, None) or "") for name in _PLACEHOLDERS]
        inert = [*unknown, *marks]
        super().__init__(
            launch, template, min(limits), special, parser, self._with_media, replies, inert
        )
        if unknown:
            self._check_embedded(unknown)
        if self._with_media and not self._in_parts["user"]:
            raise InputError(
                f"{checkpoint.source} cannot be run: its chat template takes each message as a"
                " string, and so has no place for an image or a recording. Use a release of it in"
                " transformers' own layout, whose template takes a list of parts"
            )

    @property
    def facts(self) -> dict[str, Any]:
        """Adds the image settings in force, whether the user's or the checkpoint's."""
        owner = getattr(self.processor, "image_processor", None)
        settings = owner.to_dict() if owner else {}
        tiling = {key: settings[key] for key in _TILING if settings.get(key) is not None}
        return super().facts | {"tiling": tiling | self.image_settings}

    def render(self, request: ChatRequest) -> Prompt:
        prompt = super().render(request)
        for samples in prompt.audio:
            self._audio_limits.check(len(samples))
        return prompt

    def with_answer(self, request: ChatRequest, opening: str, rest: str) -> tuple[Prompt, str]:
        """For training: the prompt with an answer's opening, and the rest with the turn's end."""
        prompt = self.render(request)
        turns = [*map(self._escaped, request.messages), Message(role="assistant", text=ANSWER)]
        whole = self._apply(list(map(self._turn, turns)), open_turn=False)
        _, answer, end = whole.rpartition(ANSWER)
        if not answer:
            raise CallError("the model's chat template dropped the assistant message")
        lead = prompt.reply.before_answer(prompt.text)
        opening, rest = (self._escaped(Message(role="user", text=t)).text for t in (opening, rest))
        end = end.rstrip() or self.tokenizer.eos_token
        if opening:
            return replace(prompt, text=prompt.text + lead + opening), f" {rest}{end}"
        return prompt, lead + rest + end

    def encode(self, prompts: Sequence[Prompt]) -> Any:
        """The model's inputs, padded on the left."""
        images = [prompt.images for prompt in prompts]
        extra = {"images": images, **self.image_settings} if any(images) else {}
        if audio := [samples for prompt in prompts for samples in prompt.audio]:
            extra |= {"audio": audio, "sampling_rate": RATE}
        if len(prompts) == 1 and not self._with_media:  # this changes no setting, so needs no copy
            return self.tokenizer([prompts[0].text], add_special_tokens=False, return_tensors="pt")
        return self._thread_processor()(
            text=[prompt.text for prompt in prompts],
            add_special_tokens=False,
            padding=True,
            return_tensors="pt",
            **extra,
        )

    def tokenize(self, text: str) -> list[int]:
        """Token ids, with one placeholder for each image or recording."""
        processor = self._thread_processor()
        tokenizer = getattr(processor, "tokenizer", processor)
        return list(tokenizer(text, add_special_tokens=False)["input_ids"])

    def _take_tokenizer(self, adapter: Adapter, **options: Any) -> None:
        """Use the one that an adapter was saved with, if any."""
        self.embeddings = adapter.embeddings(self.embeddings)
        if adapter.has_tokenizer:
            self.tokenizer = AutoTokenizer.from_pretrained(adapter.path, **options)
            if self._with_media:
                self.processor.tokenizer = self.tokenizer
            else:
                self.processor = self.tokenizer

    def _check_embedded(self, unknown: Sequence[str]) -> None:
        """On a GPU, one token past the embedding brings the whole engine down."""
        trial = self._trial([self._turn(Message(role="user", text="Hello"))])
        if token := next((token for token in unknown if token in trial), None):
            name = self._launch.adapter or self._launch.checkpoint.source
            raise InputError(
                f"the chat template of {name} writes {token}, for which no embedding was saved"
            )

    def _encode_sound(self, samples: Any) -> Any:
        turn = {"role": "user", "content": [{"type": "audio"}, {"type": "text", "text": "Hello"}]}
        return self.encode([Prompt(self._apply([turn]), [], [samples])])

    def _parser(self, prompt: str) -> Any:
        return self.tokenizer.get_response_parser(prefix=prompt)

    def _thread_processor(self) -> Any:
        """This thread's copy. A call changes a tokenizer's settings, so none can be shared."""
        if not hasattr(self._local, "processor"):
            self._local.processor = deepcopy(self.processor)
        return self._local.processor

    def decode(self, tokens: Sequence[int], *, special: bool) -> str:
        options = {"skip_special_tokens": not special, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(list(tokens), **options))

    def _fill(self, turns: list[Turn], open_turn: bool, tools: list[Turn] | None) -> str:
        rendered: str = self.processor.apply_chat_template(
            turns,
            chat_template=self._template_for(tools),
            add_generation_prompt=open_turn,
            tokenize=False,
            **self._launch.template_options | ({"tools": tools} if tools else {}),
        )
        return rendered

    def _turn(self, message: Message) -> Turn:
        if not (message.images or message.audio):
            return super()._turn(message)
        kinds = ["image"] * len(message.images) + ["audio"] * len(message.audio)
        parts = [*({"type": kind} for kind in kinds), {"type": "text", "text": message.text}]
        return {"role": message.role, "content": parts}

    def _image_settings(self) -> dict[str, Any]:
        """The user's settings, plus those that would otherwise differ between engines."""
        settings = dict(self._launch.processor)
        if self._launch.checkpoint.model_type == "internvl":
            # Its processor crops whatever the checkpoint says, and vLLM follows the checkpoint.
            settings.setdefault("crop_to_patches", True)
        if settings.keys() & _EDGES.keys():  # some processors ignore one without the other
            size = {**self.processor.image_processor.to_dict()["size"], **settings.get("size", {})}
            settings = {key: size[edge] for key, edge in _EDGES.items()} | settings
            settings["size"] = {edge: settings[key] for key, edge in _EDGES.items()}
        return settings

    def _check_processor_keys(self) -> None:
        """Refuse an unknown image setting, which the processor would silently ignore."""
        owner = getattr(self.processor, "image_processor", None)
        known = getattr(getattr(owner, "valid_kwargs", None), "__annotations__", {})
        for key in self._launch.processor:
            if key not in known and not hasattr(owner, key):
                raise InputError(f"{self._launch.checkpoint.source} has no image setting {key!r}")


def _check_code(launch: Launch) -> None:
    checkpoint = launch.checkpoint
    has_code = "auto_map" in read_config(checkpoint.source, checkpoint.path, checkpoint.format)
    if has_code and checkpoint.model_type not in CONFIG_MAPPING and not launch.trust_remote_code:
        raise InputError(
            f"{checkpoint.source} loads only by running its own Python code. Read that code, and"
            " if you trust it, set trust_remote_code = true under [models.NAME]"
        )


class AudioLimits:
    """Refuses a recording that the processor would cut short. Several do, and say nothing.

    It finds the limit by probing the processor, since families have no common setting for it.
    """

    def __init__(self, encode: Callable[[Any], Mapping[str, Any]]) -> None:
        self._encode = encode
        self._known_to_fit = 0  # the most samples that are known to be read whole
        self._seconds: int | None = None

    def check(self, samples: int) -> None:
        if samples <= self._known_to_fit or self._reads_to_the_end(samples):
            self._known_to_fit = max(self._known_to_fit, samples)
            return
        if self._seconds is None:
            lengths = range(RATE, samples, RATE)
            self._seconds = bisect_left(lengths, True, key=lambda n: not self._reads_to_the_end(n))
        raise TooLongError(f"the audio is too long: this model hears {self._seconds} s")

    def _reads_to_the_end(self, samples: int) -> bool:
        quiet = np.zeros(max(samples, RATE // 2), np.float32)
        loud = quiet.copy()
        loud[-_ENDING:] = np.sin(np.arange(_ENDING)) / 2
        of_quiet, of_loud = self._encode(quiet), self._encode(loud)
        return not all(torch.equal(of_quiet[name], of_loud[name]) for name in of_quiet)
