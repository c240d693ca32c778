"""A tool loop in openai-agents with its defaults, whole and then streamed. `run` installs the library."""

import asyncio

from agents import Agent, Runner, function_tool


@function_tool
def look_up(word: str) -> str:
    """Says what a word means."""
    return f"{word} means marmalade"


async def main():
    agent = Agent(name="helper", instructions="Be brief.", model="m", tools=[look_up])
    print((await Runner.run(agent, "What is orange?")).final_output)
    streamed = Runner.run_streamed(agent, "What is orange?")
    async for _ in streamed.stream_events():
        pass
    print(streamed.final_output)


asyncio.run(main())
