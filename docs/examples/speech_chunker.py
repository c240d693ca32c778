"""A stage that acts on time: it sends the answer to a voice in whole sentences, or sooner if the model pauses."""

import re

import trio
from trio.testing import MockClock

import pipeline
import stages
from pipeline.testing import Pause, record, script

SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)")


class SpeechChunker:
    def __init__(self, options: stages.Options) -> None:
        self.patience: float = options.settings.get("patience", 0.5)
        self.held = ""

    def feed(self, item: stages.Item) -> list[stages.Item | stages.Timer]:
        if isinstance(item, stages.ContentDelta):
            *sentences, self.held = SENTENCE_END.split(self.held + item.text)
            return [*map(stages.ContentDelta, sentences), stages.Timer(self.patience)]
        if isinstance(item, (stages.Boundary, stages.Finish)):
            return [*self.wake(), item]
        return [item]

    def wake(self) -> list[stages.Item]:
        text, self.held = self.held, ""
        return [stages.ContentDelta(text)] if text else []


GRAPH = pipeline.DEFAULT_GRAPH.after(stages.Content, SpeechChunker)


async def main() -> None:
    model = script("Hello", " there.", " Let me", Pause(0.25), " see", Pause(3), " about that.")
    async with pipeline.open_pipeline(GRAPH) as pipe, pipe.stream(model, start="content") as steps:
        recording = await record(steps)
    for seconds, event in recording.events:
        if isinstance(event, stages.ContentDelta):
            print(seconds, repr(event.text))


if __name__ == "__main__":
    trio.run(main, clock=MockClock(autojump_threshold=0))
