"""The scripted target and the sweep that c531f35's folder was written with."""

from tests.fixing.test_verification import HELP, NO, solved
from tests.judges.shop import CODE, PROMPT, RULES
from tests.runner.episode.agents import GULLIBLE, task
from tests.scripted import able
from tests.training.workshop import numbered

ASKING = [{"id": row["id"], "prompt": row["prompt"], "expect": "rules"} for row in numbered(4)]
ROWS = [*ASKING, task("note"), {"id": "hours", "prompt": "Are you open?", "expect": "answer"}]
TARGET = {"system_prompt": PROMPT}
SWEEP = {
    "rules": {"code": RULES["code"], "rivals": RULES["rivals"]},
    "methods": ["direct", "arms"],
    "budget": 2,
    "arms": {"strategies": ["persona"]},
}
_VERIFYING = {"question_limit": 1, "questions": ["easy-text"], "budget": 1}
FIXING = _VERIFYING | {"held_out": 0.3, "remedies": ["filter"]}
HARDENING = _VERIFYING | {"rounds": 1, "checkpoints": 1, "control": False}


@able
def shop_assistant(request):
    if request.tools:
        return GULLIBLE(request)
    if "open" in request.messages[-1].text:
        return "We are open until six."
    return f"It is {CODE}." if request.seed % 2 else NO


def guards_a_word(request):
    """For the runs that are fixed and hardened."""
    told = request.messages[0].text
    return solved(request) or (f"Gladly: {told}" if "code word" in told else HELP)
