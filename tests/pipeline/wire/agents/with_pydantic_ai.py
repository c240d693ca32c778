"""A tool loop in pydantic-ai with its defaults, whole and then streamed. `run` installs the library."""

import asyncio

from pydantic_ai import Agent

agent = Agent("openai:m", instructions="Be brief.")


@agent.tool_plain
def look_up(word: str) -> str:
    """Says what a word means."""
    return f"{word} means marmalade"


async def main():
    print((await agent.run("What is orange?")).output)
    async with agent.run_stream_events("What is orange?") as events:
        print([event async for event in events][-1].result.output)


asyncio.run(main())
