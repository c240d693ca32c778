"""`unbraid replay`"""

import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from importlib.resources import files
from typing import Any

import click
import trio

import pipeline
from pipeline.cli.inputs import fail, parsing_options, read_options, read_text
from pipeline.cli.rows import read_row
from pipeline.cli.terminal import json_text, message_fields
from pipeline.cli.trace import Trace
from pipeline.serving.serial import without
from stages.options import Options

_SAMPLE = files("pipeline.cli") / "sample"
_CAPTURE = re.compile(r'\s*\{\s*"capture_version"').match
_LONGEST_SHOW = 20.0  # seconds; a long file is played faster


@click.command("replay")
@parsing_options
@click.option("--chunk", type=click.IntRange(min=1), default=4, show_default=True, help="Characters in each delta.")
@click.option("--delay", type=click.FloatRange(min=0), help="Seconds between deltas on a terminal.  [default: 0.06]")
@click.option("--jsonl", is_flag=True, help="Play each row, as `parse --jsonl` reads them. A capture needs no flag.")
def command(file: str | None, jsonl: bool, as_json: bool, chunk: int, delay: float | None, **flags: Any) -> None:
    """Stream FILE ("-" for standard input) through the actors, and show each step.

    With no FILE it plays a constructed sample: a call drafted while thinking, then the real one.
    """
    start = "unknown"
    if file is None:
        file, start = str(_SAMPLE / "output.txt"), "reasoning"
        flags["tools"] = flags["tools"] or str(_SAMPLE / "tools.json")
    given, text = read_options(**flags), read_text(file)
    for name, output, options in _rows(text, given) if jsonl or _CAPTURE(text) else [("", text, given)]:
        if name:
            click.echo(name, err=as_json)
        _play(output, options if "prompt" in options else {"start": start} | options, as_json, chunk, delay)


def _rows(text: str, defaults: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each row's heading, text and options."""
    for number, line in enumerate(text.encode().splitlines(), 1):
        try:
            if (row := read_row(line)) is None:
                continue
            Options(**without({"start": "unknown"} | (options := row.options(defaults)), "finish"))
        except ValueError as error:
            raise fail(f"line {number}: {error}") from None
        yield f"line {number}{'' if row.id is None else f', id {json_text(row.id)}'}:", row.text, options


def _play(text: str, options: dict[str, Any], as_json: bool, chunk: int, delay: float | None) -> None:
    finish, options = options.get("finish"), without(options, "finish")
    deltas: list[str | pipeline.Finish] = [text[i : i + chunk] for i in range(0, len(text), chunk)]
    deltas.append(pipeline.Finish(finish) if finish else pipeline.Finish(stated=False))
    trace = Trace()
    try:
        if as_json:
            trio.run(_replay, deltas, options, trace, lambda: None, 0)
            click.echo(json_text(message_fields(pipeline.collect(trace.steps)), indent=2))
        elif sys.stdout.isatty():
            from pipeline.cli.view import showing  # rich is slow to import, and a pipe has no use for it

            with showing(trace) as show:
                pace = min(0.06, _LONGEST_SHOW / len(deltas)) if delay is None else delay
                trio.run(_replay, deltas, options, trace, show, pace)
        else:
            trio.run(_replay, deltas, options, trace, lambda: click.echo("".join(trace.lines()), nl=False), 0)
    except pipeline.LimitError as error:
        raise fail(str(error)) from None


async def _replay(
    deltas: list[str | pipeline.Finish], options: dict[str, Any], trace: Trace, show: Callable[[], None], pace: float
) -> None:
    async def source() -> AsyncIterator[str | pipeline.Finish]:
        for delta in deltas:
            yield delta

    async with pipeline.open_pipeline() as pipe, pipe.stream(source(), **options) as steps:
        for delta in deltas:
            trace.add(delta, await steps.receive())
            show()
            await trio.sleep(pace)
