"""The files and options that commands share. A bad file is one line on standard error."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from pipeline.cli.terminal import inert
from stages.dialects import DIALECTS
from stages.tools import Tools

Command = TypeVar("Command", bound=Callable[..., Any])


def fail(message: str) -> click.ClickException:
    return click.ClickException(inert(message).replace("\n", "\\n"))


def _read(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise fail(f"cannot read {path}: {error.strerror}") from None


def read_text(path: str) -> str:
    """Model output, with its line ends as they are. "-" is standard input."""
    name = "standard input" if path == "-" else path
    try:
        return _read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise fail(f"{name} is not UTF-8 (byte {error.start}): save it as UTF-8") from None


def read_tools(path: str | None) -> dict[str, Any]:
    """The `tools` and `tool_choice` options, from a file with a list of tools or a whole request body."""
    if path is None:
        return {}
    try:
        data = json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise fail(f"{path} is not JSON: {error}") from None
    request = data if isinstance(data, dict) else {"tools": data}
    if not isinstance(request.get("tools"), list):
        raise fail(f'{path} holds no tools: give a JSON list of them, or a request body with "tools"')
    options = {"tools": request["tools"], "tool_choice": request.get("tool_choice")}
    try:
        Tools(options["tools"], options["tool_choice"])
    except (TypeError, ValueError) as error:
        raise fail(f"{path}: {error}") from None
    return options


def dialect_option(help: str = "One of those that `unbraid dialects` lists.") -> Callable[[Command], Command]:
    names = click.Choice(["auto", *DIALECTS])
    return click.option("--dialect", type=names, default="auto", show_default=True, metavar="NAME", help=help)


def parsing_options(command: Command) -> Command:
    """What `parse` and `replay` both take."""
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print an OpenAI assistant message."),
        click.option(
            "--finish",
            type=click.Choice(["stop", "length"]),
            default="stop",
            show_default=True,
            help="Whether the model ended its turn or was cut off.",
        ),
        click.option(
            "--start",
            type=click.Choice(["reasoning", "content", "unknown"]),
            help="Where the prompt left the model.  [default: unknown]",
        ),
        dialect_option(),
        click.option("--tools", metavar="FILE", help="JSON: a list of tools, or a request body. Calls need it."),
        click.argument("file", required=False),
    ):
        command = option(command)
    return command
