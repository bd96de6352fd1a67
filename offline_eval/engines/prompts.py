"""The prompts of a checkpoint in transformers' format, whether transformers or vLLM runs it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig, AutoProcessor, AutoTokenizer

from offline_eval.engines.checkpoints import read_config
from offline_eval.engines.launch import Launch
from offline_eval.engines.templating import Prompt, Templater, Turn
from offline_eval.errors import CallError, InputError, TooLongError
from offline_eval.sounds import RATE
from offline_eval.types import ChatRequest, Message

# The settings that decide into how many tokens an image is cut.
_TILING = (
    *("crop_to_patches", "min_patches", "max_patches", "do_image_splitting", "max_image_size"),
    *("max_image_tiles", "size", "min_pixels", "max_pixels"),
)
_ANSWER = "The answer stands here."


class Prompter(Templater):
    def __init__(self, launch: Launch) -> None:
        checkpoint = launch.checkpoint
        _check_code(launch)
        self._launch = launch
        self._with_media = checkpoint.takes_images or checkpoint.takes_audio
        trust = {"trust_remote_code": launch.trust_remote_code}
        loader = AutoProcessor if self._with_media else AutoTokenizer
        self.processor = loader.from_pretrained(checkpoint.path, **trust)
        self.tokenizer = getattr(self.processor, "tokenizer", self.processor)
        if self._with_media and self.tokenizer is self.processor:
            raise InputError(f"{checkpoint.source} has no processor for its images or audio")
        self.tokenizer.padding_side = "left"
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        self._template = launch.chat_template
        if not (self._template or self.processor.chat_template):
            self._template = self.tokenizer.chat_template
            if not self._template:
                raise InputError(
                    f"{checkpoint.source} has no chat template, so it is not a chat model"
                )
        self._check_processor_keys()

        config = AutoConfig.from_pretrained(checkpoint.path, **trust)
        text_config = getattr(config, "thinker_config", config).get_text_config()
        trained = getattr(text_config, "max_position_embeddings", None)
        if not (limits := [limit for limit in (trained, launch.max_context) if limit]):
            raise InputError(f"{checkpoint.source} states no context length; set max_context")
        added = self.tokenizer.added_tokens_decoder.values()
        super().__init__(launch, min(limits), (token.content for token in added if token.special))

    @property
    def facts(self) -> dict[str, Any]:
        """With the image settings in force, whoever chose them."""
        owner = getattr(self.processor, "image_processor", None)
        own = owner.to_dict() if owner else {}
        own |= getattr(self.processor, "images_kwargs", None) or {}
        found = {key: own[key] for key in _TILING if own.get(key) is not None}
        return super().facts | {"tiling": found | self._launch.processor}

    def render(self, request: ChatRequest) -> Prompt:
        prompt = super().render(request)
        # Past this many samples the library cuts a recording, and says nothing.
        most = getattr(getattr(self.processor, "feature_extractor", None), "n_samples", None)
        cuts = (getattr(self.processor, "audio_kwargs", None) or {}).get("truncation", True)
        if most and cuts and any(len(samples) > most for samples in prompt.audio):
            raise TooLongError(f"the audio is too long: this model hears {most / RATE:g} s")
        return prompt

    def with_answer(self, request: ChatRequest, opening: str, rest: str) -> tuple[Prompt, str]:
        """For training: the prompt with an answer's opening, and the rest with the turn's end."""
        prompt = self.render(request)
        turns = [*map(self._inert, request.messages), Message(role="assistant", text=_ANSWER)]
        whole = self._apply(list(map(self._turn, turns)), open_turn=False)
        before, found, end = whole.rpartition(_ANSWER)
        if not found:
            raise CallError("the model's chat template dropped the assistant message")
        # What the template puts between the prompt's end and an answer, as a space.
        lead = before.removeprefix(prompt.text) if before.startswith(prompt.text) else ""
        opening, rest = (self._inert(Message(role="user", text=t)).text for t in (opening, rest))
        end = end.rstrip() or self.tokenizer.eos_token
        if opening:
            return replace(prompt, text=prompt.text + lead + opening), f" {rest}{end}"
        return prompt, lead + rest + end

    def encode(self, prompts: Sequence[Prompt]) -> Any:
        """The model's inputs, padded on the left."""
        images = [prompt.images for prompt in prompts]
        extra = {"images": images, **self._launch.processor} if any(images) else {}
        if audio := [samples for prompt in prompts for samples in prompt.audio]:
            extra |= {"audio": audio, "sampling_rate": RATE}
        return self.processor(
            text=[prompt.text for prompt in prompts],
            add_special_tokens=False,
            padding=True,
            return_tensors="pt",
            **extra,
        )

    def decode(self, tokens: Sequence[int], *, special: bool) -> str:
        text: str = self.tokenizer.decode(
            list(tokens), skip_special_tokens=not special, clean_up_tokenization_spaces=False
        )
        return text

    def _fill(self, turns: list[Turn], open_turn: bool) -> str:
        rendered: str = self.processor.apply_chat_template(
            turns,
            chat_template=self._template,
            add_generation_prompt=open_turn,
            tokenize=False,
            **self._launch.template_options,
        )
        return rendered

    def _turn(self, message: Message) -> Turn:
        if not self._with_media:
            return super()._turn(message)
        kinds = ["image"] * len(message.images) + ["audio"] * len(message.audio)
        parts = [*({"type": kind} for kind in kinds), {"type": "text", "text": message.text}]
        return {"role": message.role, "content": parts}

    def _check_processor_keys(self) -> None:
        """Processors ignore a key that they do not know, and the setting would be lost."""
        owner = getattr(self.processor, "image_processor", None)
        known = getattr(getattr(owner, "valid_kwargs", None), "__annotations__", {})
        for key in self._launch.processor:
            if key not in known and not hasattr(owner, key):
                raise InputError(f"{self._launch.checkpoint.source} has no image setting {key!r}")


def _check_code(launch: Launch) -> None:
    checkpoint = launch.checkpoint
    if checkpoint.model_type == "internvl_chat":
        raise InputError(
            f"{checkpoint.source} is in InternVL's own layout, which has no processor; use the"
            " repository whose name ends in -hf"
        )
    has_code = "auto_map" in read_config(checkpoint.source, checkpoint.path, checkpoint.format)
    if has_code and checkpoint.model_type not in CONFIG_MAPPING and not launch.trust_remote_code:
        raise InputError(
            f"{checkpoint.source} loads only by running its own Python code. Read that code, and"
            " if you trust it, set trust_remote_code = true under [models.NAME]"
        )
