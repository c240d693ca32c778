"""`unbraid parse`"""

import textwrap

import click

import pipeline
from pipeline.cli.inputs import fail, parsing_options, read_text, read_tools
from pipeline.cli.terminal import as_openai, call_line, describe, inert
from stages.options import Start
from stages.spans import Reason


@click.command("parse")
@parsing_options
def command(
    file: str | None, tools: str | None, dialect: str, start: Start | None, finish: Reason, as_json: bool
) -> None:
    """Split a whole output, read from FILE or standard input."""
    options = read_tools(tools)
    try:
        message = pipeline.parse(
            read_text(file or "-"), dialect=dialect, start=start or "unknown", finish=finish, **options
        )
    except pipeline.LimitError as error:
        raise fail(str(error)) from None
    if as_json:
        click.echo(as_openai(message))
        for note in message.notes:
            click.echo(f"note: {describe(note)}", err=True)
        return
    sections = {
        "reasoning": inert(message.reasoning),
        "content": inert(message.content),
        "tool calls": "\n".join(call_line(call.name, call.arguments) for call in message.tool_calls),
        "notes": "\n".join(map(describe, message.notes)),
        "finish": message.finish_reason,
    }
    for title, text in sections.items():
        if text:
            click.secho(f"{title}:", bold=True)
            click.echo(textwrap.indent(text, "  "))
