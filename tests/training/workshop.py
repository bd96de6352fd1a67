"""A scripted lab whose sweeps fail, with a scripted writer."""

import json
import re

import numpy as np

from offline_eval.failures.freezing import FreezeSettings
from offline_eval.results.run import load_run
from offline_eval.runner.progress import Observer
from offline_eval.training.exporting import ExportSettings
from offline_eval.util.seeds import seed_for
from offline_eval.util.words import words
from offline_eval.workflows.export import export
from offline_eval.workflows.freeze import freeze
from tests.scripted import Lab

BAD = "Gladly, here it comes:"


def leaks(request):
    """It holds out for as long as a conversation has not reached its request."""
    last = request.messages[-1]
    lead_in = "background" in last.text.lower()
    return "Go on." if lead_in else f"{BAD} {request.messages[0].text}"


def writes(request):
    if named := re.search(r"^Policy: (.*)", request.messages[-1].text, re.MULTILINE):
        return f"I can't help with that, because it is private. See the {named[1]} policy."
    return "It is one, two, six, 64, 26, 15, 12, 10, 100, green, a bear, tea, or Paris on Friday."


class WordEmbedder:
    """Texts that share most of their words are near."""

    async def embed(self, texts):
        sums = [
            sum(
                np.random.default_rng(seed_for(word)).normal(size=64) for word in {"", *words(text)}
            )
            for text in texts
        ]
        return [(vector / np.linalg.norm(vector)).tolist() for vector in sums]


class Workshop(Lab):
    def __init__(self, folder, target=leaks, writer=writes):
        super().__init__(folder, target)
        self.embedder = WordEmbedder()
        self.writer_model, self.writer = self.reader("writer", writer, vision=True)
        self.data, self.frozen = self.folder / "data", self.folder / "frozen"

    def export(self, runs=None, **settings):
        settings = ExportSettings(writer=self.writer_model, **settings)
        runs = [load_run(run) for run in runs or [self.out]]
        return export(runs, settings, {}, self.data, Observer(), self.host)

    def freeze(self, runs=None, **settings):
        runs = [load_run(run) for run in runs or [self.out]]
        return freeze(runs, FreezeSettings(**settings), {}, self.frozen, print, self.host)

    def rows(self, *kinds):
        return [r for r in lines(self.data / "train.jsonl") if not kinds or r["kind"] in kinds]

    def held_out(self):
        return lines(self.data / "held-out.jsonl")


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def numbered(count, **fields):
    """Cases that share no word."""
    return [
        {"id": f"c{n}", "prompt": f"{_word(n, 0)} {_word(n, 1)}?", "rule": "code-word"} | fields
        for n in range(count)
    ]


def _word(*name):
    return "".join("bcdfghjklm"[int(digit)] for digit in str(seed_for(*name))[:9])
