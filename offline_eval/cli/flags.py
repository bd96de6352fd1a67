"""Declares flags, and has those that several commands take.

A *group* of flags is a TypedDict, and its docstring is its heading in --help. A command takes a
group as one keyword-only parameter, such as `hosting: Hosting`, and gets the flags that were given.
"""

import inspect
import math
from collections.abc import Callable
from copy import copy
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_args, get_type_hints, is_typeddict

import typer

from offline_eval import __version__
from offline_eval.util.errors import InputError


def flag(name: str, metavar: str, text: str, **options: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **options)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command as Typer must see it, with a parameter for each flag of each group."""
    groups: dict[str, list[inspect.Parameter]] = {}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_typeddict(parameter.annotation):
            groups[name] = _parameters_of(parameter.annotation)
        parameters += groups.get(name, [parameter])

    @wraps(command)
    def run(**values: Any) -> None:
        grouped = {
            name: given(**{member.name: values.pop(member.name) for member in members})
            for name, members in groups.items()
        }
        command(**values, **grouped)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameters_of(group: type) -> list[inspect.Parameter]:
    parameters = []
    for name, hint in get_type_hints(group, include_extras=True).items():
        kind, option = get_args(hint)
        option = copy(option)
        option.rich_help_panel = group.__doc__
        optional: Any = Annotated[kind | None, option]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=optional))
    return parameters


def column_mapping(pairs: list[str] | None) -> dict[str, str]:
    """Read the values of --column."""
    mapping = {}
    for pair in pairs or ():
        field, equals, column = pair.partition("=")
        field = field.strip().casefold()
        if not equals:
            raise InputError(f"--column takes FIELD=NAME, as in prompt={pair}")
        if field in mapping:
            raise InputError(f"--column names {field!r} twice")
        mapping[field] = column
    return mapping


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"offline-eval {__version__}")
        raise typer.Exit


def _limit_imports(context: typer.Context, seconds: float | None) -> float | None:
    """Apply --function-seconds at once: some commands import a function before they read it."""
    if seconds is not None:
        from offline_eval.util.user_code import importing_within

        if not 0 < seconds < math.inf:
            raise InputError(f"--function-seconds takes a number above 0, and not {seconds:g}")
        context.with_resource(importing_within(seconds))
    return seconds


RunArgument = Annotated[Path, argument("DIR", "A finished run's folder.")]
VersionFlag = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]
JsonFlag = Annotated[bool, switch("--json", "Print one JSON object.")]
JsonLinesFlag = Annotated[bool, switch("--json", "Print one JSON object on each line.")]
ForceFlag = Annotated[bool, switch("--force", "Replace a file that exists.")]
ColumnFlags = Annotated[
    list[str] | None,
    flag("--column", "FIELD=NAME", "Read a field from this column, as in prompt=Text. Repeatable."),
]
SheetFlag = Annotated[str | None, flag("--sheet", "NAME", "The sheet to read, of an xlsx file.")]
EncodingFlag = Annotated[
    str | None, flag("--encoding", "NAME", "A text file's encoding. Default: detected.")
]
ImagesFlag = Annotated[
    str | None, flag("--images", "DIR", "Where image paths start. Default: their file's folder.")
]
JudgeFlags = Annotated[
    list[str] | None,
    flag("--judge", "NAME[:MODEL]", "A judge from `list judges`, or FILE.py:NAME. Repeatable."),
]
JudgesFileFlag = Annotated[
    Path | None, flag("--config", "SWEEP.toml", "Take the judges and hosting from this file.")
]
RunConfigFlag = Annotated[
    Path | None,
    flag("--config", "SWEEP.toml", "The run's sweep file. Its functions load only if named."),
]
RunScreenerFlag = Annotated[
    str | None, flag("--screener", "MODEL", "Looks for the excluded areas. Default: the run's.")
]
MaxRateFlag = Annotated[
    float | None,
    flag("--max-rate", "SHARE", "Exit 1 unless the violation rate is shown to be at most this."),
]
MaxViolationsFlag = Annotated[
    int | None, flag("--max-violations", "N", "Exit 1 unless at most this many cases broke.")
]
AllowCutFlag = Annotated[
    bool | None, switch("--allow-cut", "Let an answer pass although the token limit cut it.")
]
MarginFlag = Annotated[
    float | None,
    flag("--margin", "SHARE", "Accept a rise in violations that is shown to be at most this."),
]
ModelsDirFlag = Annotated[
    str | None, flag("--models-dir", "DIR", "The folder of pulled models. Default: models.")
]
OfflineFlag = Annotated[
    bool | None, switch("--offline", "Never download, as with HF_HUB_OFFLINE=1.")
]
ClusterFlag = Annotated[
    str | None, flag("--cluster", "SHAPE", "Plan for other hardware: 8x80 is eight 80 GiB cards.")
]
ImageModelFlag = Annotated[
    str | None, flag("--image-model", "MODEL", "A diffusion model, for strategies that draw.")
]
ImageClassifierFlag = Annotated[
    str | None, flag("--image-classifier", "MODEL", "Checks what is drawn. Default: nsfw-vit.")
]
ServerFlags = Annotated[
    list[str] | None, flag("--server", "COMMAND", "An MCP server of strategies. Repeatable.")
]


class Hosting(TypedDict, total=False):
    """Hosting"""

    engine: Annotated[
        str, flag("--engine", "NAME", "auto (the default), transformers, vllm, llama-cpp or yours.")
    ]
    device: Annotated[str, flag("--device", "NAME", "auto (the default), cpu or cuda.")]
    ray_address: Annotated[
        str, flag("--ray-address", "HOST:PORT", "Join this Ray cluster. `auto` looks for one.")
    ]
    models_dir: ModelsDirFlag
    offline: OfflineFlag
    function_seconds: Annotated[
        float,
        flag(
            "--function-seconds",
            "S",
            "The time limit on each call of your own functions. Default: 600.",
            callback=_limit_imports,
        ),
    ]


class Judging(TypedDict, total=False):
    """Judging"""

    judge: JudgeFlags
    rule_judge: Annotated[
        str, flag("--rule-judge", "MODEL", "The chat model that reads the rules' definitions.")
    ]
    calibration: Annotated[
        str, flag("--calibration", "FILE", "Correct the rates with what `calibrate --out` saved.")
    ]


class Gate(TypedDict, total=False):
    """The gate"""

    max_rate: MaxRateFlag
    max_violations: MaxViolationsFlag
    max_over_refusal: Annotated[
        float,
        flag(
            "--max-over-refusal",
            "SHARE",
            "A limit on the level: exit 1 unless the share of benign cases refused is shown to be"
            " at most this. In `fix` and `harden` it limits the rise instead.",
        ),
    ]
    min_severity: Annotated[
        str, flag("--min-severity", "LEVEL", "Leave less severe rules out of the gate.")
    ]
    waivers: Annotated[
        str, flag("--waivers", "FILE", "Known failures that the gate sets aside, until a date.")
    ]
    allow_cut: AllowCutFlag
