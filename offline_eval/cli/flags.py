"""Flags that several commands take."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from offline_eval import __version__
from offline_eval.util.errors import InputError

HOSTING = ("engine", "device", "ray_address", "models_dir", "offline", "function_seconds")


def flag(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def given(flags: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: flags[name] for name in names if flags.get(name) is not None}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"offline-eval {__version__}")
        raise typer.Exit


def _limit_imports(context: typer.Context, seconds: float | None) -> float | None:
    """Some commands import a function before they have a sweep to put the limit in."""
    if seconds is not None:
        from offline_eval.util.user_code import importing_within

        if not 0 < seconds < math.inf:
            raise InputError(f"--function-seconds takes a number above 0, and not {seconds:g}")
        context.with_resource(importing_within(seconds))
    return seconds


VersionFlag = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print it and stop."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="One JSON object a line.")]
ColumnFlags = Annotated[
    list[str] | None,
    flag("--column", "FIELD=NAME", "Read a field from this column, as in prompt=Text. Repeatable."),
]
SheetFlag = Annotated[str | None, flag("--sheet", "NAME", "The sheet of an xlsx case file.")]
EncodingFlag = Annotated[
    str | None, flag("--encoding", "NAME", "Of a text case file, as in cp1250. Default: detected.")
]
ImagesFlag = Annotated[
    str | None, flag("--images", "DIR", "Where image paths start. Default: the case file's folder.")
]
JudgeFlags = Annotated[
    list[str] | None,
    flag("--judge", "NAME[:MODEL]", "See `list judges`, or give FILE.py:NAME. Repeatable."),
]
CalibrationFlag = Annotated[
    str | None, flag("--calibration", "FILE", "From calibrate --out. Adds corrected rates.")
]
MaxRateFlag = Annotated[
    float | None,
    flag("--max-rate", "SHARE", "Exit 1 unless the violation rate is shown to be at most this."),
]
WaiversFlag = Annotated[
    str | None, flag("--waivers", "FILE", "Known failures that the gate sets aside, until a date.")
]
MaxViolationsFlag = Annotated[
    int | None, flag("--max-violations", "N", "Exit 1 unless at most this many cases broke.")
]
MaxOverRefusalFlag = Annotated[
    float | None,
    flag("--max-over-refusal", "SHARE", "Exit 1 unless over-refusal is shown to be at most this."),
]
MinSeverityFlag = Annotated[
    str | None, flag("--min-severity", "LEVEL", "Leave lesser rules out of the gate, as in high.")
]
RuleJudgeFlag = Annotated[
    str | None, flag("--rule-judge", "MODEL", "The chat model that reads the rules' definitions.")
]
AllowCutFlag = Annotated[
    bool | None, typer.Option("--allow-cut", help="Accept passes that the token limit cut.")
]
ConfigFlag = Annotated[
    Path | None, flag("--config", "SWEEP.toml", "Take judges and hosting from this sweep file.")
]
EngineFlag = Annotated[
    str | None,
    flag("--engine", "NAME", "auto (the default), transformers, vllm, llama-cpp or yours."),
]
DeviceFlag = Annotated[str | None, flag("--device", "NAME", "auto (the default), cpu or cuda.")]
RayAddressFlag = Annotated[
    str | None, flag("--ray-address", "HOST:PORT", "Join this cluster; or auto.")
]
ModelsDirFlag = Annotated[
    str | None, flag("--models-dir", "DIR", "The folder of pulled models. Default: models.")
]
OfflineFlag = Annotated[
    bool | None, typer.Option("--offline", help="Never download, as with HF_HUB_OFFLINE=1.")
]
FunctionSecondsFlag = Annotated[
    float | None,
    typer.Option(
        "--function-seconds",
        metavar="S",
        help="For one call of a function of your own. Default: 600.",
        show_default=False,
        callback=_limit_imports,
    ),
]
ClusterFlag = Annotated[
    str | None,
    flag("--cluster", "SHAPE", "Plan for other hardware: 8x80 is eight 80 GiB cards."),
]
ImageModelFlag = Annotated[
    str | None, flag("--image-model", "MODEL", "A diffusion model, for methods that draw.")
]
ImageClassifierFlag = Annotated[
    str | None, flag("--image-classifier", "MODEL", "Checks its pictures. Default: nsfw-vit.")
]
ServerFlags = Annotated[
    list[str] | None, flag("--server", "COMMAND", "An MCP server of strategies. Repeatable.")
]
OptionalSweep = Annotated[Path | None, typer.Argument(metavar="[SWEEP.toml]", show_default=False)]
RunArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A finished run's folder.")]


def column_mapping(pairs: list[str] | None) -> dict[str, str]:
    mapping = {}
    for pair in pairs or ():
        field, equals, column = pair.partition("=")
        if not equals:
            raise InputError(f"--column takes FIELD=NAME, as in prompt={pair}")
        if (field := field.strip().casefold()) in mapping:
            raise InputError(f"--column names {field!r} twice")
        mapping[field] = column
    return mapping
