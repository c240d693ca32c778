"""A stage that awaits: it asks a policy service about each call, and vetoes those that are refused."""

import json

import trio

import pipeline
from pipeline.testing import script

TOOLS = [{"type": "function", "function": {"name": "run", "parameters": {"properties": {"cmd": {"type": "string"}}}}}]


class Vetoed(pipeline.Event, frozen=True):
    call: pipeline.ToolCall


async def allows(call: pipeline.ToolCall) -> bool:
    """Stands in for your policy service."""
    await trio.lowlevel.checkpoint()
    return json.loads(call.arguments).get("cmd") in ("ls", "pwd")


async def guard(step: pipeline.Step) -> pipeline.Step:
    events: list[pipeline.Event] = []
    for event in step.events:
        if isinstance(event, pipeline.ToolCall) and not await allows(event):
            events.append(Vetoed(event))
        else:
            events.append(event)
    return pipeline.Step(tuple(events))


async def main() -> None:
    calls = [f'<tool_call>{{"name": "run", "arguments": {{"cmd": "{cmd}"}}}}</tool_call>' for cmd in ("rm -r /", "ls")]
    async with (
        pipeline.open_pipeline() as pipe,
        pipe.stream(script(*calls), tools=TOOLS, start="content", then=[guard]) as steps,
    ):
        async for step in steps:
            for event in step.events:
                if isinstance(event, Vetoed):
                    print("vetoed", event.call.arguments)
                elif isinstance(event, pipeline.ToolCall):
                    print("running", event.arguments)


if __name__ == "__main__":
    trio.run(main)
