"""`unbraid grammar`"""

import click

from pipeline import grammar
from pipeline.cli.inputs import dialect_option, fail, read_tools
from stages.options import Start


@click.command("grammar")
@click.argument("file", required=False)
@click.option("--tools", metavar="FILE", help="The same as FILE, as the other commands spell it.")
@click.option("--tool", metavar="NAME", help="Allow only this tool.  [default: the file's tool_choice, or any tool]")
@dialect_option("Hermes or one of the Qwen XML line; auto is Qwen XML.")
@click.option(
    "--start",
    type=click.Choice(["reasoning", "content", "unknown"]),
    default="unknown",
    show_default=True,
    help="Where the prompt leaves the model.",
)
@click.option("--single", is_flag=True, help="Allow one call, not several.")
@click.option("--lark", is_flag=True, help="Print llguidance's Lark, not GBNF.")
@click.option("--token", "tokens", multiple=True, metavar="MARKER", help="With --lark: a marker that is one token.")
def command(
    file: str | None,
    tools: str | None,
    tool: str | None,
    dialect: str,
    start: Start,
    single: bool,
    lark: bool,
    tokens: tuple[str, ...],
) -> None:
    """Print a grammar that forces a tool call.

    FILE, or standard input, is JSON: a list of tools, or a request body.
    """
    if file and tools:
        raise click.UsageError("give the tools once: as FILE or with --tools")
    if tokens and not lark:
        raise click.UsageError("--token needs --lark: GBNF has no way to name a token")
    request = read_tools(file or tools or "-")
    choice = {"type": "function", "function": {"name": tool}} if tool else request["tool_choice"]
    arguments = (request["tools"], "required" if choice in (None, "auto") else choice, dialect, start, not single)
    try:
        text = grammar.lark(*arguments, tokens=tokens) if lark else grammar.gbnf(*arguments)
    except ValueError as error:
        raise fail(str(error)) from None
    click.echo(text.encode(), nl=False)
