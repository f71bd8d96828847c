"""Declaring a command from options that are plain values, so that many commands can share them."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Annotated, Any, NamedTuple

import typer

from fewlabel.core.progress import printable

REQUIRED = Parameter.empty
# Takes what the user gave as keywords, and returns what to print. Its docstring is the command's help.
Summarising = Callable[..., str]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Declared(NamedTuple):
    """An argument or option. `convert` makes of what was typed what a workflow takes."""

    annotation: Any
    default: Any
    convert: Callable[[Any], Any] | None = None


def argument(kind: Any, metavar: str, text: str) -> Declared:
    return Declared(Annotated[kind, typer.Argument(metavar=metavar, help=text)], REQUIRED)


def option(
    kind: Any,
    metavar: str,
    text: str,
    *names: str,
    default: Any = None,
    panel: str | None = None,
    convert: Callable[[Any], Any] | None = None,
    **more: Any,
) -> Declared:
    about = typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **more)
    return Declared(Annotated[kind if default is REQUIRED else kind | None, about], default, convert)


def flag(name: str, text: str, **more: Any) -> Declared:
    return option(bool, "", text, name, **more)


def register(panel: str, declared: Mapping[str, Declared], function: Summarising) -> None:
    """As the command of its own name, which the help lists under `panel`."""

    def run(**typed: Any) -> None:
        given = {name: it for name, it in typed.items() if it not in (None, [], ())}
        given |= {name: convert(it) for name, it in given.items() if (convert := declared[name].convert)}
        # With nothing written, the summary is the result.
        if (summary := function(**given)) and not (given.get("quiet") and "out" in given):
            print(printable(summary))

    # Typer reads a command's options from its signature.
    run.__annotations__ = {name: it.annotation for name, it in declared.items()}
    vars(run)["__signature__"] = Signature(
        [
            Parameter(name, Parameter.KEYWORD_ONLY, default=it.default, annotation=it.annotation)
            for name, it in declared.items()
        ]
    )
    app.command(function.__name__, help=function.__doc__, rich_help_panel=panel)(run)
