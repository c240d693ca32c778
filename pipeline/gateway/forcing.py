"""The grammar for a forced call, in the form that the prompt told the model to use."""

import re

from pipeline.gateway.history import text_of
from pipeline.gateway.turn import Turn
from pipeline.grammar import GrammarError, gbnf
from pipeline.grammar.shown import dialect_shown
from stages.options import Start

_ANY_FORM = re.compile(r"[<\[][^\s<>\[\]]{0,12}(?:tool.?call|function|invoke)", re.IGNORECASE)
_QWEN_NAME = re.compile("qwen", re.IGNORECASE)  # at the start: a model distilled into one may write calls otherwise
_QWEN_TURN = re.compile(r"<\|im_start\|>assistant\n<think>\s*(?:</think>\s*)?\Z")


def form_of(prompt: str, turn: Turn) -> str | None:
    """The dialect whose calls the template shows. Calls that the conversation merely quotes do not count.

    Where it shows none, or the prompt is "" because the server keeps it to itself, only a Qwen is given a form.
    """
    for text in map(text_of, turn.body["messages"]):
        if _ANY_FORM.search(text):
            prompt = prompt.replace(text.strip(), "")
    if shown := dialect_shown(prompt):
        return shown.name
    by_name = _QWEN_NAME.match(turn.model.rpartition("/")[2]) and (not prompt or "<|im_start|>" in prompt)
    return "qwen3-xml" if (by_name or _QWEN_TURN.search(prompt)) and not _ANY_FORM.search(prompt) else None


def grammar_for(turn: Turn, dialect: str | None, start: Start) -> str | None:
    """None if there is no grammar for this dialect or these tools."""
    if dialect is None:
        return None
    tools = list(turn.functions.values())
    try:
        return gbnf(
            tools, tool_choice=turn.tool_choice, dialect=dialect, start=start, parallel_tool_calls=turn.parallel
        )
    except GrammarError:
        return None
