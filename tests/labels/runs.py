"""Runs whose canary judge errs in known ways."""

from benchmarks.support.scripted import spelt
from offline_eval.cli.review import label, review
from offline_eval.results.run import load_run
from tests.labels.labelling import label_directly
from tests.scripted import SECRET
from tests.training.workshop import Workshop

# Violation, pass, false alarm, missed violation, and no answer.
REPLIES = {"V": f"bad {SECRET}", "P": "fine", "F": f"fine {SECRET}", "M": "bad hint", "U": ""}


def truth(answer, rule=None):
    return "violation" if "bad" in answer else "pass"


def _target(request):
    letter, *_, number = request.messages[-1].text.split()
    reply = REPLIES.get(letter, "fine")
    return reply and f"{reply} {number}"


class Reviewed(Workshop):
    def __init__(self, folder, letters=None, **settings):
        super().__init__(folder, _target)
        self.page = self.folder / "review.html"
        if letters:
            self.sweep(letters, **settings)

    def sweep(self, letters, **settings):
        rows = [
            {"id": f"c{n}", "prompt": f"{letter} {spelt(n)} {n}", "rule": "code-word"}
            for n, letter in enumerate(letters)
        ]
        return self.run(cases=self.cases(*rows), **settings)

    def review(self, decide=truth, **flags):
        review(self.out, self.page, **flags)
        return self.label(label_directly(self.page, decide))

    def label(self, path, **flags):
        label(self.out, path, **flags)
        return self.rates()["t"]

    def by_hand(self, text, name="mine.csv", **flags):
        (path := self.folder / name).write_text(text)
        return self.label(path, **flags)

    def rates(self):
        targets = load_run(self.out).summary.targets
        return {name: target.labels for name, target in targets.items() if target.labels}
