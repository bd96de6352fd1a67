"""Chat templates with no tokenizer behind them. TRL ships the published ones."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

from offline_eval.engines.chat.templating import Templater
from offline_eval.engines.launch import Launch
from offline_eval.weights.checkpoints import Checkpoint


def published(name):
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


class Weightless(Templater):
    """Its tokens are pieces of text, and whatever the template writes as <|this|> is special."""

    def __init__(self, template, response_template=None):
        checkpoint = Checkpoint.model_construct(source="m", takes_images=False, takes_audio=False)
        launch = Launch.model_construct(checkpoint=checkpoint, engine="transformers")
        special = re.findall(r'<\|[\w"]+\|>', template)
        super().__init__(launch, template, 100_000, special, response_template=response_template)

    def decode(self, tokens, *, special):
        return "".join(tokens) if special else self._control.sub("", "".join(tokens))

    def _fill(self, turns, open_turn, tools):
        variables = {"bos_token": "<s>", "eos_token": "</s>"} | ({"tools": tools} if tools else {})
        (text,), _ = render_jinja_template(
            [turns], chat_template=self._template, add_generation_prompt=open_turn, **variables
        )
        return text

    def replied(self, request, reply, *, is_cut=False):
        tokens = [reply] if is_cut else [reply, "</s>"]
        return self.completion(self.render(request), request, tokens, not is_cut)


@cache
def family(name):
    return Weightless(published(name))
