"""Formats that agents define in their prompts. Any model may write them, and `auto` reads neither.

<open_file><path>a.txt</path></open_file>
<search>tide tables</search>

Action: lookup
Action Input: {"query": "lamps"}
"""

from stages.dialects.bodies import Elements, JsonObject, Text
from stages.dialects.common import IMPROVISED, THINK
from stages.dialects.declaration import Call, Dialect, Form

_BODIES = (Elements(padded=True, cdata=True), Text())
_TAGS = Form(calls=[Call(head="<{name}>", body=body, end="</{name}>") for body in _BODIES], plain=True)
_INPUTS = [f"{{name}} {label}" for label in ("Action Input:", "Action input:", "**Action Input:**")]
_ACTIONS = [Call(head=head, body=JsonObject()) for head in _INPUTS]
_FENCED = Call(head="{name} Action Input: ```json", body=JsonObject(), end="```")
_ACTION = Form(opener=("Action:", "**Action:**"), calls=[*_ACTIONS, _FENCED], plain=True)
_OBSERVATIONS = ("Observation:", "Observation {_}:", "**Observation:**", "**Observation**:")

TOOL_TAGS = Dialect(
    name="tool-tags",
    models="any model prompted by Cline, Roo Code or Search-R1",
    think=[THINK, IMPROVISED[0]],  # Cline asks for <thinking>
    forms=[_TAGS],
    results="<information>",
    known_only=[_TAGS, "<information>"],
)
REACT = Dialect(
    name="react",
    models="any model prompted for ReAct",
    think=[THINK],
    forms=[_ACTION],
    results=_OBSERVATIONS,
    known_only=[_ACTION, *_OBSERVATIONS],
)
