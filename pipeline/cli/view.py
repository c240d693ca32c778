"""`unbraid replay` on a terminal. Model text only ever goes into `Text`, which reads no markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

import pipeline
from pipeline.cli.terminal import call_line, describe, inert
from pipeline.cli.trace import Trace


def render(trace: Trace, console: Console, fit: bool) -> RenderableType:
    """The three strands and what is held. To `fit` the screen, each shows only its last lines."""
    message = pipeline.collect(trace.steps)
    rows = max(1, (console.height - 13) // 5)

    def panel(title: str, colour: str, text: str) -> Panel:
        body = Text(inert(text[-rows * console.width :] if fit else text))
        if fit:
            body = Text("\n").join(list(body.wrap(console, max(1, console.width - 4)))[-rows:])
        return Panel(body, title=Text(title, f"bold {colour}"), title_align="left", border_style=colour)

    log = [f"step {step}: released {why}" for step, why in trace.releases] + [describe(note) for note in message.notes]
    finish = trace.steps[-1].finish_reason if trace.steps else None
    return Group(
        panel("reasoning", "magenta", message.reasoning),
        panel("content", "green", message.content),
        panel("tool calls", "cyan", "\n".join(call_line(call.name, call.arguments) for call in message.tool_calls)),
        panel(f"held: {trace.why_held}" if trace.held else "held", "yellow", trace.held),
        panel("why", "blue", "\n".join(log)),
        Text(f" step {len(trace.steps)}" + (f", finished: {finish}" if finish else ""), "dim"),
    )


@contextmanager
def showing(trace: Trace) -> Iterator[Callable[[], None]]:
    """Keep the trace on the screen, and leave all of it there at the end."""
    console = Console()
    with Live(
        console=console, transient=True, refresh_per_second=20, get_renderable=lambda: render(trace, console, True)
    ):
        yield lambda: None
    console.print(render(trace, console, fit=False))
