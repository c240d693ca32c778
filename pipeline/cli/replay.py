"""`unbraid replay`"""

import sys
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from typing import Any

import click
import trio

import pipeline
from pipeline.cli.inputs import fail, parsing_options, read_options, read_text
from pipeline.cli.terminal import json_text, message_fields
from pipeline.cli.trace import Trace
from stages.items import Reason

_SAMPLE = files("pipeline.cli") / "sample"
_LONGEST_SHOW = 20.0  # seconds; a long file is played faster


@click.command("replay")
@parsing_options
@click.option("--chunk", type=click.IntRange(min=1), default=4, show_default=True, help="Characters in each delta.")
@click.option("--delay", type=click.FloatRange(min=0), help="Seconds between deltas on a terminal.  [default: 0.06]")
def command(
    file: str | None, finish: Reason | None, as_json: bool, chunk: int, delay: float | None, **flags: Any
) -> None:
    """Stream FILE ("-" for standard input) through the actors, and show each step.

    With no FILE it plays a constructed sample: a call drafted while thinking, then the real one.
    """
    start = "unknown"
    if file is None:
        file, start = str(_SAMPLE / "output.txt"), "reasoning"
        flags["tools"] = flags["tools"] or str(_SAMPLE / "tools.json")
    options = read_options(**flags)
    if "prompt" not in options:
        options.setdefault("start", start)
    text = read_text(file)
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
