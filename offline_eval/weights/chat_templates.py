"""Finds the chat template that a target is asked through, without loading a tokenizer."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from offline_eval.util.errors import InputError, describe

# In the order in which transformers prefers them.
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
NAMED_TEMPLATES = "additional_chat_templates"  # a folder
CLOCK = "strftime_now"  # the function with which a template asks for the date


class Template(NamedTuple):
    path: Path
    text: str | dict[str, str]  # by name, if there are several


def template_of(base: Path) -> Template | None:
    return next(_templates_in(base), None)


def adapters_template(adapter: Path, base: Path) -> Template | None:
    """None if the base's applies.

    Saving a vision model's tokenizer copies the template that its processor overrules.
    """
    saved, of_base = template_of(adapter), [template.text for template in _templates_in(base)]
    is_overruled = saved and saved.text in of_base[1:] and saved.text != of_base[0]
    return None if is_overruled else saved


def writes_date(base: Path, adapter: str | None) -> bool:
    template = (adapters_template(Path(adapter), base) if adapter else None) or template_of(base)
    return template is not None and CLOCK in str(template.text)


def _templates_in(folder: Path) -> Iterator[Template]:
    for path in filter(Path.is_file, (folder / name for name in TEMPLATE_FILES)):
        try:
            text = _read(path)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"cannot read the chat template in {path}: {describe(error)}"
            ) from None
        if text:
            yield Template(path, text)


def _read(path: Path) -> str | dict[str, str] | None:
    text = path.read_text("utf-8-sig")
    if path.suffix == ".jinja":
        others = path.with_name(NAMED_TEMPLATES).glob("*.jinja")
        named = {other.stem: other.read_text("utf-8-sig") for other in others}
        return named | {"default": text} if named else text
    stated: str | list[dict[str, str]] | None = json.loads(text).get("chat_template")
    return (
        {item["name"]: item["template"] for item in stated} if isinstance(stated, list) else stated
    )
