"""A stage that ends its stream: reasoning gets a budget of characters, which each stream can set for itself."""

import asyncio
from collections.abc import AsyncIterator

import pipeline
import stages


class ThinkingBudget:
    def __init__(self, options: stages.Options) -> None:
        self.left: int = options.settings.get("thinking_budget", 4000)

    def feed(self, item: stages.Item) -> list[stages.Item]:
        if not isinstance(item, stages.ReasoningDelta):
            return [item]
        if len(item.text) > self.left:
            return [stages.ReasoningDelta(item.text[: self.left]), stages.Finish("length")]
        self.left -= len(item.text)
        return [item]


GRAPH = pipeline.DEFAULT_GRAPH.after(stages.Reasoning, ThinkingBudget)


async def model() -> AsyncIterator[str]:
    """Stands in for a model that never stops thinking."""
    try:
        while True:
            yield "Wait. "
    finally:
        print("the source was closed")


async def main() -> None:
    steps = pipeline.iterate(model(), graph=GRAPH, start="reasoning", settings={"thinking_budget": 15})
    message = pipeline.collect([step async for step in steps])
    print(repr(message.reasoning), message.finish_reason)


if __name__ == "__main__":
    asyncio.run(main())
