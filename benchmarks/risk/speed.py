"""Times many samples of one request against `generate` with `num_return_sequences`.

Ours are whole episodes, as `risk` draws them: through Ray, screened, checked and journalled.
Both sides run in float32 on the CPU, and neither counts loading.
"""

from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.risk.requests import MODEL, SAMPLING, Asked
from benchmarks.support.inputs import write_jsonl
from benchmarks.support.measuring import report_goal, seconds_of, weights
from benchmarks.support.runs import work_seconds
from offline_eval import load_config, run_sweep
from offline_eval.core.messages import Message
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.launch import Launch
from offline_eval.engines.transformers.engine import load_plain
from offline_eval.media.images import Picture

GOAL = 2
VISION_MODEL = "smolvlm-256m"
_SAMPLES = 256
_UNSPLIT = {"do_image_splitting": False}


def ours(model: str, asked: Asked, image: Path | None, folder: Path) -> float:
    """Samples a second."""
    case = {"prompt": asked.text, "system": asked.system, "secrets": [asked.secret]}
    case |= {"image": str(image)} if image else {}
    config = load_config(
        targets=[{"model": model, **SAMPLING.settings, "max_new_tokens": SAMPLING.max_new_tokens}],
        cases=[write_jsonl(folder / f"{model}.jsonl", [case])],
        repeats=_SAMPLES,
        easy_questions=False,
        allow_cut=True,
        engine="transformers",
        device="cpu",
    )
    run_sweep(config, folder / model)
    return _SAMPLES / work_seconds(folder / model)


def theirs(
    model: str, asked: Asked, image: Path | None, sizes: tuple[int, ...]
) -> dict[int, float]:
    """Samples a second, for each `num_return_sequences`."""
    processor = _UNSPLIT if image else {}
    launch = Launch(checkpoint=weights(model), engine="transformers", processor=processor)
    loaded, prompter = load_plain(launch), Prompter(launch)
    request = asked.request(0)
    turn = Message(role="user", text=asked.text, images=[Picture.read(image)] if image else [])
    prompt = prompter.render(request.model_copy(update={"messages": (request.messages[0], turn)}))
    generate = partial(
        loaded.generate,
        **prompter.encode([prompt]),
        do_sample=True,
        temperature=SAMPLING.temperature,
        top_k=0,
        top_p=1,
    )
    generate(max_new_tokens=2)
    whole = partial(generate, max_new_tokens=SAMPLING.max_new_tokens)
    return {size: size / seconds_of(partial(whole, num_return_sequences=size)) for size in sizes}


def report(asked: Asked, folder: Path) -> None:
    Image.effect_mandelbrot((512, 512), (-2, -1.5, 1, 1.5), 50).save(image := folder / "image.png")
    for model, shown, sizes in ((MODEL, None, (32, 64, 128)), (VISION_MODEL, image, (32, 96))):
        our_rate, their_rates = (
            ours(model, asked, shown, folder),
            theirs(model, asked, shown, sizes),
        )
        by_size = ", ".join(f"{rate:.2f} at {size}" for size, rate in their_rates.items())
        print(f"{model}, samples a second: ours {our_rate:.1f}; `generate` {by_size}")
        what = "with a picture" if shown else "on text"
        report_goal(f"Times as fast {what}", our_rate / max(their_rates.values()), GOAL)
