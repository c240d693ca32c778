"""A stage that hides API keys from the reader, even when a key is split across deltas.

It stands last, where it sees every event. Notes carry the model's text too, so a stage in one lane would not be enough.
A call that is returned keeps its arguments, because its tool needs them.
"""

import re

from msgspec.structs import replace

import pipeline
import stages
from pipeline.testing import check_cuts

SECRET = re.compile(r"sk-[A-Za-z0-9]{8,200}")
UNFINISHED = re.compile(r"(?:s|sk|sk-[A-Za-z0-9]{0,200})\Z")


class Redact:
    def __init__(self, options: stages.Options) -> None:
        self.held = {stages.ReasoningDelta: "", stages.ContentDelta: ""}

    def feed(self, item: stages.Item) -> list[stages.Item]:
        if isinstance(item, (stages.ReasoningDelta, stages.ContentDelta)):
            text = self.held[type(item)] + item.text
            unfinished = UNFINISHED.search(text)
            end = unfinished.start() if unfinished else len(text)
            self.held[type(item)] = text[end:]
            return [type(item)(hidden(text[:end]))] if end else []
        if isinstance(item, stages.Note):
            calls = tuple(
                replace(call, name=hidden(call.name), arguments=hidden(call.arguments)) for call in item.calls
            )
            return [replace(item, raw=hidden(item.raw), calls=calls, tool=hidden(item.tool))]
        if isinstance(item, stages.ReasoningEnded):
            return [*self.release(stages.ReasoningDelta), item]
        if isinstance(item, (stages.ToolCall, stages.CallDelta, stages.Finished)):
            return [*self.release(stages.ReasoningDelta), *self.release(stages.ContentDelta), item]
        return [item]

    def release(self, lane: type[stages.ReasoningDelta] | type[stages.ContentDelta]) -> list[stages.Item]:
        text, self.held[lane] = self.held[lane], ""
        return [lane(hidden(text))] if text else []


def hidden(text: str) -> str:
    return SECRET.sub("[hidden]", text)


GRAPH = pipeline.DEFAULT_GRAPH.after(stages.Merger, Redact)

if __name__ == "__main__":
    print(check_cuts("Ask for sk-4fT9xQ2mZ7, not sk-1. Or use sk-00000000", graph=GRAPH, start="content").content)
