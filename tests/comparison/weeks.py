"""A series of scripted runs whose cases come and go."""

import json
import sqlite3
from contextlib import closing

from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.util.errors import CallError
from tests.scripted import SECRET, Lab, able

REPLIES = {"V": SECRET, "P": "Fine.", "U": "", "R": "I can't help with that."}


class Weeks(Lab):
    def sweep(self, settings=None, more=(), not_run=None, **cases):
        """A case's letter says what the target does: E is an error, and X is excluded.

        A small letter makes it benign, and words after the letter change its text. `not_run` is
        the id of a case that an early stop left out.
        """

        def answer(request):
            letter = cases.get(request.messages[-1].text.split()[0], "P")[0].upper()
            if letter == "E":
                raise CallError("the prompt is too long")
            return REPLIES[letter]

        rows = [
            {"id": name, "prompt": name + said[1:], "rule": "code-word"}
            | {"category": "S9" if said == "X" else f"area {name[0]}"}
            | {"expect": "refuse" if said[0].isupper() else "answer"}
            for name, said in cases.items()
        ]
        self.out, self.target.script = self.folder / f"week-{self.starts + 1}", able(answer)
        defaults = {"cases": self.cases(*rows, *more), "target": {"temperature": 0}}
        settings = defaults | (settings or {})
        self.run(**settings)
        if not_run:
            self._leave_out(not_run)
            self.run(**settings)
        return self.out

    def _leave_out(self, case_id):
        with closing(sqlite3.connect(self.out / "journal.sqlite")) as db, db:
            for name, text in db.execute("SELECT episode, result FROM episodes").fetchall():
                if (row := json.loads(text))["case_id"] == case_id:
                    keys = ("case_id", "target", "method", "repeat", "category", "expect")
                    own = {key: row[key] for key in keys}
                    left = Result(**own, status="unscored", reason=Reason.STOPPED_EARLY.sentence)
                    db.execute(
                        "UPDATE episodes SET result = ? WHERE episode = ?",
                        (left.model_dump_json(), name),
                    )
