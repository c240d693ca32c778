"""Ends a stream whose reasoning or calls go round in a loop. In the gateway: `--graph loop_breaker:GRAPH`."""

import pipeline
import stages

WINDOW = 4000  # characters that must be one piece of text over and over
LONGEST_PIECE = 1000
STRIDE = 250  # the text is checked at multiples of this, so that the cut does not matter


class EndLoops:
    """It stands before the scanner. Later stages would see no call of an endless run, since those are held."""

    def __init__(self, options: stages.Options) -> None:
        self.recent = ""
        self.unchecked = 0

    def feed(self, item: stages.Item) -> list[stages.Item]:
        if not isinstance(item, str):
            return [item]
        start = 0
        for end in range(STRIDE - self.unchecked, len(item) + 1, STRIDE):
            self.recent, start = (self.recent + item[start:end])[-WINDOW:], end
            if len(self.recent) == WINDOW and self.recent[:-LONGEST_PIECE] in self.recent[1:]:
                return [item[:end], stages.Finish("length")]
        self.recent += item[start:]
        self.unchecked = (self.unchecked + len(item)) % STRIDE
        return [item]


class OnceEach:
    """The calls that the model wrote before the loop was noticed are whole. This lets only the first of a kind run."""

    def __init__(self, options: stages.Options) -> None:
        self.seen: set[tuple[str, str]] = set()

    def feed(self, item: stages.Item) -> list[stages.Item]:
        if isinstance(item, stages.ToolCall):
            if (item.name, item.arguments) in self.seen:
                return []
            self.seen.add((item.name, item.arguments))
        return [item]


GRAPH = pipeline.DEFAULT_GRAPH.before(stages.Scanner, EndLoops).after(stages.ToolCalls, OnceEach)

if __name__ == "__main__":
    call = '<tool_call>{"name": "ping", "arguments": {}}</tool_call>\n'
    for text in ("<think>" + "Wait, let me check again. " * 9000, "Checking.\n" + call * 9000):
        message = pipeline.parse(text, graph=GRAPH, tools=[{"name": "ping", "input_schema": {}}], start="content")
        print(len(message.reasoning), len(message.tool_calls), message.finish_reason)
