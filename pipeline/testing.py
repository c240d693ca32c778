"""Helpers for testing code that uses pipelines, and stages of your own, on trio's mock clock."""

import itertools
import random
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Iterator
from typing import Any, Unpack

import msgspec
import trio
from attrs import Factory, define, frozen

from pipeline._graph import DEFAULT_GRAPH, Graph
from pipeline._inline import Parser, collect
from pipeline._service import open_pipeline
from stages import CallDelta, ContentDelta, Event, Finish, Note, ReasoningDelta, ToolCall
from stages.events import Message, Step
from stages.items import Reason
from stages.keywords import OptionArguments

__all__ = [
    "Pause",
    "Recording",
    "check_cuts",
    "every_cut",
    "fixed_ids",
    "jitter",
    "random_cut",
    "record",
    "run_actors",
    "run_inline",
    "script",
]


@frozen
class Pause:
    """In a script: silence for this long, on trio's clock."""

    seconds: float


async def script(*items: str | Finish | Pause | BaseException) -> AsyncGenerator[str | Finish, None]:
    """A source that sends each text or `Finish`, waits at each `Pause`, and raises an exception when it gets to one."""
    for item in items:
        if isinstance(item, Pause):
            await trio.sleep(item.seconds)
        elif isinstance(item, BaseException):
            raise item
        else:
            yield item


@define
class Recording:
    """Steps, with the seconds from the start of the recording to each, and the error that ended them if one did."""

    steps: list[Step] = Factory(list)
    times: list[float] = Factory(list)
    error: Exception | None = None

    @property
    def message(self) -> Message:
        return collect(self.steps)

    @property
    def events(self) -> list[tuple[float, Event]]:
        return [(time, event) for time, step in zip(self.times, self.steps, strict=True) for event in step.events]


async def record(steps: AsyncIterable[Step]) -> Recording:
    """Read steps to their end, or to their error."""
    recording, start = Recording(), trio.current_time()
    try:
        async for step in steps:
            recording.steps.append(step)
            recording.times.append(trio.current_time() - start)
    except Exception as error:
        recording.error = error
    return recording


def fixed_ids(prefix: str = "call_") -> Callable[[], str]:
    """For the `ids` option: call_0, call_1 and so on."""
    numbers = itertools.count()
    return lambda: f"{prefix}{next(numbers)}"


def jitter(seed: int = 0, most: int = 3) -> Callable[[], Awaitable[None]]:
    """For `open_pipeline(pause=...)`: random checkpoints, so that the actors overtake each other."""
    rng = random.Random(seed)

    async def pause() -> None:
        for _ in range(rng.randint(0, most)):
            await trio.lowlevel.checkpoint()

    return pause


def random_cut(text: str, seed: int = 0, longest: int = 12) -> list[str]:
    rng, deltas, start = random.Random(seed), [], 0
    while start < len(text):
        deltas.append(text[start : (start := start + rng.randint(1, longest))])
    return deltas


def every_cut(text: str, randoms: int = 8) -> Iterator[list[str]]:
    """The text whole, by character, in two at each place, and in some seeded random cuts."""
    yield [text]
    yield list(text)
    yield from ([text[:at], text[at:]] for at in range(1, len(text)))
    yield from (random_cut(text, seed) for seed in range(randoms))


def run_inline(
    deltas: Iterable[str],
    *,
    finish: Reason | None = "stop",
    graph: Graph = DEFAULT_GRAPH,
    **options: Unpack[OptionArguments],
) -> list[Step]:
    """The steps of these deltas under the inline runner. Ids are fixed unless `ids` is given."""
    options.setdefault("ids", fixed_ids())
    parser = Parser(graph=graph, **options)
    steps = [parser.feed(delta) for delta in deltas if not parser.finished]
    return steps if parser.finished else [*steps, parser.finish(finish)]


async def run_actors(
    deltas: Iterable[str],
    *,
    finish: Reason | None = "stop",
    graph: Graph = DEFAULT_GRAPH,
    **options: Unpack[OptionArguments],
) -> list[Step]:
    """The same as `run_inline`, under the actors."""
    options.setdefault("ids", fixed_ids())
    source = script(*deltas) if finish is None else script(*deltas, Finish(finish))
    async with open_pipeline(graph) as pipe, pipe.stream(source, **options) as steps:
        return [step async for step in steps]


def check_cuts(
    text: str, *, finish: Reason | None = "stop", graph: Graph = DEFAULT_GRAPH, **options: Unpack[OptionArguments]
) -> Message:
    """Assert that a graph gives the same events, with adjacent text joined, for `every_cut`. Returns their message."""
    runs = ((deltas, run_inline(deltas, finish=finish, graph=graph, **options)) for deltas in every_cut(text))
    _, whole = next(runs)
    is_ended_early = len(whole) == 1
    expected = _joined(whole, is_ended_early)
    for deltas, steps in runs:
        if (found := _joined(steps, is_ended_early)) != expected:
            raise AssertionError(f"the cut changes the output\ncut:   {deltas!r}\ngives: {found}\nwhole: {expected}")
    return collect(whole)


def _joined(steps: list[Step], is_ended_early: bool) -> list[Any]:
    """Notes come last, because text beside one may be held a little longer in one cut than in another.

    If a stage ended the stream, what was withheld depends on how much text had arrived by then.
    """
    events: list[Any] = []
    notes = []
    for event in (event for step in steps for event in step.events):
        if isinstance(event, (ToolCall, CallDelta)):
            event = msgspec.structs.replace(event, id="")
        last: Any = events[-1] if events and type(events[-1]) is type(event) else None
        if isinstance(event, Note) and is_ended_early and event.kind.startswith("withheld"):
            continue
        if isinstance(event, Note):
            notes.append(
                msgspec.structs.replace(event, calls=tuple((each.name, each.arguments) for each in event.calls))
            )
        elif last and isinstance(event, (ReasoningDelta, ContentDelta)):
            events[-1] = type(event)(last.text + event.text)
        elif last and isinstance(event, CallDelta) and event.index == last.index:
            events[-1] = msgspec.structs.replace(last, arguments=last.arguments + event.arguments, done=event.done)
        else:
            events.append(event)
    return events + notes
