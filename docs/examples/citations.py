"""A lane of your own: `[^source]` in the answer becomes a numbered `Citation` event, in its place in the text."""

import re

import pipeline
import stages
from pipeline.testing import run_inline

MARKER = re.compile(r"\[\^(\w{1,40})\]")
UNFINISHED = re.compile(r"\[(?:\^\w{0,40})?\Z")


class Reference(stages.Event, frozen=True):
    """What the lane takes."""

    source: str


class Citation(stages.Event, frozen=True):
    """What the reader gets."""

    number: int
    source: str


class FindReferences:
    """In the trunk, it takes references out of the answer."""

    def __init__(self, options: stages.Options) -> None:
        self.held = ""

    def feed(self, item: stages.Item) -> list[stages.Item]:
        if not isinstance(item, stages.ContentDelta):
            text, self.held = self.held, ""
            return [stages.ContentDelta(text), item] if text else [item]
        text = self.held + item.text
        unfinished = UNFINISHED.search(text)
        self.held = unfinished[0] if unfinished else ""
        items: list[stages.Item] = []
        for index, part in enumerate(MARKER.split(text.removesuffix(self.held))):
            if index % 2:  # the boundary makes the content lane let go of the blanks that it holds
                items += [stages.ContentBoundary(keeps_blanks=True), Reference(part)]
            elif part:
                items.append(stages.ContentDelta(part))
        return items


class Number:
    """In the lane, it gives each source a number."""

    def __init__(self, options: stages.Options) -> None:
        self.numbers: dict[str, int] = {}

    def feed(self, item: stages.Item) -> list[stages.Item]:
        if not isinstance(item, Reference):
            return [item]
        return [Citation(self.numbers.setdefault(item.source, len(self.numbers) + 1), item.source)]


GRAPH = pipeline.DEFAULT_GRAPH.after(stages.Deferral, FindReferences).with_lane(Reference, Number)

if __name__ == "__main__":
    print(GRAPH)
    for step in run_inline(["Tides [^mo", "on] and winds[^sun], twice[^moon]."], graph=GRAPH, start="content"):
        for event in step.events:
            print(event)
