"""Splits a model's output into reasoning, content and tool calls, however the text is cut."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline._graph import DEFAULT_GRAPH, Graph, GraphError
from pipeline._inline import Parser, collect, parse
from pipeline._iterate import iterate
from pipeline.serving.split import UnfinishedError, split_chunks, split_completion
from pipeline.tokens.parser import TokenParser
from stages.errors import LimitError
from stages.events import (
    AnyEvent,
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    Heartbeat,
    Message,
    Note,
    ReasoningDelta,
    ReasoningEnded,
    Step,
    ToolCall,
)
from stages.items import Finish
from stages.keywords import Limits
from stages.prompts import dialect_of, start_of

if TYPE_CHECKING:
    from pipeline import grammar as grammar
    from pipeline import testing as testing
    from pipeline import wire as wire
    from pipeline._batch import Batch
    from pipeline._service import Pipeline, Statistics, open_pipeline
    from pipeline._stream import Steps
    from pipeline.learning import learn_dialect

__all__ = [
    "DEFAULT_GRAPH",
    "AnyEvent",
    "Batch",
    "CallAborted",
    "CallDelta",
    "ContentDelta",
    "Event",
    "Finish",
    "Finished",
    "Graph",
    "GraphError",
    "Heartbeat",
    "LimitError",
    "Limits",
    "Message",
    "Note",
    "Parser",
    "Pipeline",
    "ReasoningDelta",
    "ReasoningEnded",
    "Statistics",
    "Step",
    "Steps",
    "TokenParser",
    "ToolCall",
    "UnfinishedError",
    "collect",
    "dialect_of",
    "iterate",
    "learn_dialect",
    "open_pipeline",
    "parse",
    "split_chunks",
    "split_completion",
    "start_of",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Trio takes longer to import than all of the rest, so what needs it is loaded on first use."""
        if name in ("grammar", "testing", "wire"):
            return import_module(f"pipeline.{name}")
        if name == "learn_dialect":
            return import_module("pipeline.learning").learn_dialect
        if name in __all__:
            return getattr(import_module("pipeline._service"), name)
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
