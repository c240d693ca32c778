"""A stage that hides API keys in the answer, even when a key is split across deltas."""

import re

import pipeline
import stages
from pipeline.testing import check_cuts

SECRET = re.compile(r"sk-[A-Za-z0-9]{8,200}")
UNFINISHED = re.compile(r"(?:s|sk|sk-[A-Za-z0-9]{0,200})\Z")


class Redact:
    def __init__(self, options: stages.Options) -> None:
        self.held = ""

    def feed(self, item: stages.Item) -> list[stages.Item]:
        if isinstance(item, stages.ContentDelta):
            text = self.held + item.text
            unfinished = UNFINISHED.search(text)
            end = unfinished.start() if unfinished else len(text)
            self.held = text[end:]
            return redacted(text[:end])
        if isinstance(item, (stages.Boundary, stages.Finish)):
            text, self.held = self.held, ""
            return [*redacted(text), item]
        return [item]


def redacted(text: str) -> list[stages.Item]:
    return [stages.ContentDelta(SECRET.sub("[hidden]", text))] if text else []


GRAPH = pipeline.DEFAULT_GRAPH.after(stages.Content, Redact)

if __name__ == "__main__":
    print(check_cuts("Ask for sk-4fT9xQ2mZ7, not sk-1. Or use sk-00000000", graph=GRAPH, start="content").content)
