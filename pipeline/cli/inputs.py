"""The files and options that commands share. A bad file is one line on standard error."""

import json
from collections.abc import Callable
from typing import IO, Any, TypeVar, get_args

import click

from pipeline._loading import load
from pipeline.cli.terminal import inert
from stages.dialects import DIALECTS, Dialect
from stages.items import Reason
from stages.tools import Tools

CommandFunction = TypeVar("CommandFunction", bound=Callable[..., Any])


def fail(message: str) -> click.ClickException:
    return click.ClickException(inert(message).replace("\n", "\\n"))


def opened(path: str) -> IO[bytes]:
    """The file, or for "-" standard input, which stays open."""
    try:
        return click.open_file(path, "rb")
    except OSError as error:
        raise fail(f"cannot read {path}: {error.strerror}") from None


def _read(path: str) -> bytes:
    with opened(path) as file:
        return file.read()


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


def read_options(tools: str | None, prompt: str | None, **given: Any) -> dict[str, Any]:
    """The options of `pipeline.parse`, from the flags that were given."""
    options = read_tools(tools) | {name: value for name, value in given.items() if value is not None}
    return options if prompt is None else options | {"prompt": read_text(prompt)}


def _dialect(context: click.Context, parameter: click.Parameter, name: str) -> str | Dialect:
    if name == "auto" or name in DIALECTS:
        return name
    if ":" not in name:
        raise click.BadParameter(f"{name!r} is not auto, package.module:name, or one of {', '.join(DIALECTS)}")
    try:
        return load(name, Dialect)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def dialect_option(
    help: str = "One that `unbraid dialects` lists, or package.module:name for your own.",
) -> Callable[[CommandFunction], CommandFunction]:
    """The command gets the name of a built-in dialect, or the user's `Dialect`."""
    return click.option("--dialect", callback=_dialect, default="auto", show_default=True, metavar="NAME", help=help)


def parsing_options(command: CommandFunction) -> CommandFunction:
    """What `parse` and `replay` both take."""
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print an OpenAI assistant message."),
        click.option(
            "--finish",
            type=click.Choice([word for words in get_args(Reason) for word in get_args(words)]),
            metavar="[stop|length]",
            help="Whether the model ended its turn or was cut off. An API's own word will do.  [default: not known]",
        ),
        click.option(
            "--start",
            type=click.Choice(["reasoning", "content", "unknown"]),
            help="Where the prompt left the model.  [default: unknown]",
        ),
        click.option("--prompt", metavar="FILE", help="The rendered prompt, which shows the start and the family."),
        dialect_option(),
        click.option("--tools", metavar="FILE", help="JSON: a list of tools, or a request body. Calls need it."),
        click.argument("file", required=False),
    ):
        command = option(command)
    return command
