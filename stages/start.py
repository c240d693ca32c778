"""Reads off a prompt where the model's output will start."""

from typing import Literal

from stages.dialects import DIALECTS, Dialect, resolve


def start_of(prompt: str, dialect: str | Dialect = "auto") -> Literal["reasoning", "content"]:
    """The `start` option for the output of this rendered prompt: "reasoning" if it ends by opening the think block."""
    if not isinstance(prompt, str):
        raise TypeError(f"the prompt must be str, not {type(prompt).__name__}: render and decode it first")
    dialects = DIALECTS.values() if dialect == "auto" else [resolve(dialect)]
    openers = tuple(think.opener for each in dialects for think in each.think)
    return "reasoning" if prompt.rstrip().endswith(openers) else "content"
