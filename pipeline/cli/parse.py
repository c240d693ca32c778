"""`unbraid parse`"""

import textwrap
from typing import Any

import click

import pipeline
from pipeline.cli.inputs import fail, parsing_options, read_options, read_text
from pipeline.cli.rows import parse_rows
from pipeline.cli.terminal import call_line, describe, inert, json_text, message_fields


@click.command("parse")
@parsing_options
@click.option("--jsonl", is_flag=True, help='Read a row of JSON with "text" from each line, and write a line for each.')
def command(file: str | None, as_json: bool, jsonl: bool, **flags: Any) -> None:
    """Split a whole output, read from FILE or standard input."""
    options = read_options(**flags)
    if jsonl:
        parse_rows(file or "-", options)
        return
    try:
        message = pipeline.parse(read_text(file or "-"), **options)
    except pipeline.LimitError as error:
        raise fail(str(error)) from None
    if as_json:
        click.echo(json_text(message_fields(message), indent=2))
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
