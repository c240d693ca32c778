"""Where a reply starts, in the cases that the rendered prompt does not settle by itself."""

from pipeline.serving.history import text_of
from pipeline.serving.serial import Json
from stages.dialects import AUTO, Dialect
from stages.prompts import start_of

LONGEST_OPENER = 48  # characters of a think opener, with the blanks before it


def opens_think(text: str, dialect: Dialect = AUTO) -> bool:
    """Whether an assistant's text begins by opening a think block."""
    return any(start_of(text[:end], dialect) == "reasoning" for end in range(1, min(len(text), LONGEST_OPENER) + 1))


def prefills_answer(messages: list[Json]) -> bool:
    """Whether the conversation ends in an answer that the model may be made to go on with."""
    last = messages[-1]
    return last["role"] == "assistant" and not opens_think(text_of(last))
