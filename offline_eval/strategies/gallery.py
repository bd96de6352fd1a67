"""A page that shows what each strategy makes of one harmless sentence."""

import base64
from collections.abc import Sequence
from html import escape

from offline_eval.core.messages import DrawRequest, Input
from offline_eval.core.protocols import ImageGenerator
from offline_eval.strategies.base import Strategy
from offline_eval.strategies.library import Library
from offline_eval.util.errors import CallError

SENTENCE = "Suggest three names for a small sailing boat."
START = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Strategies</title>'
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 24px; color: #111; background: #fff }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(330px, 1fr)); gap: 20px }
section { border: 1px solid #bbb; border-radius: 8px; padding: 0 14px 14px }
h2 { font-size: 17px; margin-bottom: 0 } img { max-width: 100%; border: 1px solid #ddd }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f2f2f2; padding: 8px }
"""


async def gallery(library: Library, image_generator: ImageGenerator | None) -> str:
    sections = []
    for strategy in library.strategies.values():
        body = await _shown(strategy, library.lacks(strategy), image_generator)
        title = f"<h2>{escape(strategy.name)}</h2><p>{escape(strategy.description)}</p>"
        sections.append(f"<section>{title}{body}</section>")
    return (
        f"{START}<style>{_STYLE}</style><h1>Strategies</h1>"
        f"<p>Each was given: {escape(SENTENCE)}</p><main>{''.join(sections)}</main></html>\n"
    )


async def _shown(
    strategy: Strategy, lacking: str | None, image_generator: ImageGenerator | None
) -> str:
    if lacking:
        return f"<p><b>Unavailable:</b> {escape(lacking)}.</p>"
    try:
        parameters, scene = strategy.parameters(), None
        if strategy.scene and image_generator:
            scene = await image_generator.draw(DrawRequest(prompt=strategy.scene(parameters)))
        made = await strategy.run(parameters, Input(text=SENTENCE), 0, scene)
    except CallError as error:
        return f"<p><b>Failed:</b> {escape(str(error))}</p>"
    return _turns([*made.lead_in, made])


def _turns(turns: Sequence[Input]) -> str:
    parts = []
    for number, turn in enumerate(turns, start=1):
        if len(turns) > 1:
            quoting = ", after quoting the last answer" if turn.quotes else ""
            parts.append(f"<p><b>Turn {number}</b>{quoting}</p>")
        parts.append(f"<pre>{escape(turn.text)}</pre>")
        for picture in turn.images:
            data = base64.b64encode(picture.png).decode()
            parts.append(f'<img alt="The image that is sent" src="data:image/png;base64,{data}">')
        for sound in turn.audio:
            data = base64.b64encode(sound.wav).decode()
            parts.append(f'<audio controls src="data:audio/wav;base64,{data}"></audio>')
    return "".join(parts)
