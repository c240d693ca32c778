"""What a model's output means, as six synchronous state machines. `pipeline` runs them."""

from stages.deferral import Deferral
from stages.events import (
    CallAborted,
    CallDelta,
    ContentDelta,
    Event,
    Finished,
    Heartbeat,
    Note,
    ReasoningDelta,
    ReasoningEnded,
    ToolCall,
)
from stages.items import Boundary, ContentBoundary, Finish, Item, ReasoningBoundary, Token
from stages.merger import Merger
from stages.options import Options
from stages.protocol import Stage, StageFactory, Timer
from stages.reports import CallSpan
from stages.scanner import Scanner
from stages.text import Content, Reasoning
from stages.tool_calls import ToolCalls
from stages.tools import Tools

__all__ = [
    "Boundary",
    "CallAborted",
    "CallDelta",
    "CallSpan",
    "Content",
    "ContentBoundary",
    "ContentDelta",
    "Deferral",
    "Event",
    "Finish",
    "Finished",
    "Heartbeat",
    "Item",
    "Merger",
    "Note",
    "Options",
    "Reasoning",
    "ReasoningBoundary",
    "ReasoningDelta",
    "ReasoningEnded",
    "Scanner",
    "Stage",
    "StageFactory",
    "Timer",
    "Token",
    "ToolCall",
    "ToolCalls",
    "Tools",
]
