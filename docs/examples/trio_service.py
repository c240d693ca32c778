"""A trio service: one pipeline for the process, and one stream for each request."""

from collections.abc import AsyncIterator

import trio

import pipeline

TOOLS = [{"type": "function", "function": {"name": "ping", "parameters": {"properties": {"host": {"type": "string"}}}}}]


async def model(host: str) -> AsyncIterator[str | pipeline.Finish]:
    """Stands in for your model server: an async iterable of text."""
    for delta in ["Is it up?</th", "ink><tool_call><function=ping><parameter=host>", host, "</parameter></function>"]:
        await trio.lowlevel.checkpoint()
        yield delta
    yield pipeline.Finish("stop", "</tool_call>")


async def handle(pipe: pipeline.Pipeline, host: str, replies: dict[str, str]) -> None:
    async with pipe.stream(model(host), tools=TOOLS, start="reasoning", stall_timeout=30) as steps:
        async for step in steps:
            for call in step.tool_calls:
                replies[host] = f"{call.name} {call.arguments}"


async def main() -> None:
    replies: dict[str, str] = {}
    async with pipeline.open_pipeline() as pipe:
        async with trio.open_nursery() as requests:
            for host in ("db1", "db2"):
                requests.start_soon(handle, pipe, host, replies)
        print(*sorted(replies.values()), pipe.statistics(), sep="\n")


if __name__ == "__main__":
    trio.run(main)
