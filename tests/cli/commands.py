"""Runs the command line as a user does."""

import os
import subprocess
import sys

SWEEP = [sys.executable, "-m", "offline_eval.sweep"]
# The main job needs none of these, and a vendor's image lacks most. Each is made to look absent.
UNUSED = "diffusers open_clip mcp python_calamine av soundfile num2words mistral_common"


def run(*arguments, command=SWEEP, env=None, **options):
    return subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | (env or {}),
        **options,
    )


def without(folder, packages):
    code = f"import sys\nsys.modules.update(dict.fromkeys({packages.split()}))"
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": str(folder)}
