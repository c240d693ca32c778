"""`unbraid grammar`"""

import re

import click

from pipeline import grammar
from pipeline.cli.inputs import dialect_option, fail, read_text, read_tools
from stages.keywords import Start
from stages.tools import Tools


@click.command("grammar")
@click.argument("file", required=False)
@click.option("--tools", metavar="FILE", help="The same as FILE, as the other commands spell it.")
@click.option("--tool", metavar="NAME", help="Force a call to this tool.  [default: the file's tool_choice, or any]")
@click.option("--auto", is_flag=True, help="Force no call, but hold the calls that the model makes to their schemas.")
@click.option("--prompt", metavar="FILE", help="The rendered prompt, which shows the start and the family.")
@dialect_option("One of those that `unbraid dialects` lists. With no prompt, auto is Qwen XML.")
@click.option(
    "--start",
    type=click.Choice(["reasoning", "content", "unknown"]),
    help="Where the prompt leaves the model.  [default: unknown]",
)
@click.option("--single", is_flag=True, help="Allow one call, not several.")
@click.option("--lark", is_flag=True, help="Print llguidance's Lark, not GBNF.")
@click.option(
    "--token", "tokens", multiple=True, metavar="MARKER[=ID]", help="With --lark: a marker that is one token."
)
def command(
    file: str | None,
    tools: str | None,
    tool: str | None,
    auto: bool,
    prompt: str | None,
    dialect: str,
    start: Start | None,
    single: bool,
    lark: bool,
    tokens: tuple[str, ...],
) -> None:
    """Print a grammar that forces a valid tool call.

    FILE, or standard input, is JSON: a list of tools, or a request body.
    """
    if file and tools:
        raise click.UsageError("give the tools once: as FILE or with --tools")
    if tokens and not lark:
        raise click.UsageError("--token needs --lark: GBNF has no way to name a token")
    if tool and auto:
        raise click.UsageError("--tool forces a call and --auto does not: give one of them")
    request = read_tools(file or tools or "-")
    choice = {"type": "function", "function": {"name": tool}} if tool else request["tool_choice"]
    rendered = None if prompt is None else read_text(prompt)
    try:
        allowed = Tools(request["tools"], choice)  # the choice says which tools, and --auto whether one must be called
        functions = [{"function": {"name": each.name, "parameters": each.parameters}} for each in allowed.offered()]
        arguments = (functions, "auto" if auto else "required", dialect, start, not single)
        if lark:
            text = grammar.lark(*arguments, prompt=rendered, tokens=dict(map(_token, tokens)))
        else:
            text = grammar.gbnf(*arguments, prompt=rendered)
    except ValueError as error:
        raise fail(str(error)) from None
    click.echo(text.encode(), nl=False)


def _token(option: str) -> tuple[str, int | None]:
    with_id = re.fullmatch(r"(.+)=([0-9]{1,9})", option)
    return (with_id[1], int(with_id[2])) if with_id else (option, None)
