"""Formats that agents define in their prompts. Any model may write them, and `auto` reads neither.

<open_file><path>a.txt</path></open_file>
<search>tide tables</search>

Action: lookup
Action Input: {"query": "lamps"}
"""

from stages.dialects.bodies import Elements, JsonObject, Text
from stages.dialects.common import IMPROVISED, THINK
from stages.dialects.declaration import Call, Dialect, Form


def _labels(words: str) -> tuple[str, ...]:
    return f"{words}:", f"**{words}:**", f"**{words}**:"


_BODIES = (Elements(padded=True, cdata=True), Text())
_TAGS = Form(calls=[Call(head="<{name}>", body=body, end="</{name}>") for body in _BODIES], plain=True)
_INPUTS = [f"{{name}} {label}" for label in (*_labels("Action Input"), "Action input:")]
_ACTIONS = [Call(head=head, body=JsonObject()) for head in _INPUTS]
_FENCED = [
    Call(head=f"{head} {fence}", body=JsonObject(), end="```") for head in _INPUTS for fence in ("```json", "```")
]
_ACTION = Form(opener=_labels("Action"), calls=[*_ACTIONS, *_FENCED], plain=True)
_OBSERVATIONS = (*_labels("Observation"), "Observation {_}:")
_RESULTS = ("<information>", "[{_} for '", "[{_}] Result:")  # Search-R1's, and Cline's

TOOL_TAGS = Dialect(
    name="tool-tags",
    models="any model prompted by Cline, Roo Code or Search-R1",
    think=[THINK, IMPROVISED[0]],  # Cline asks for <thinking>
    forms=[_TAGS],
    results=_RESULTS,
    known_only=[_TAGS, *_RESULTS],
)
REACT = Dialect(
    name="react",
    models="any model prompted for ReAct",
    think=[THINK],
    forms=[_ACTION],
    results=_OBSERVATIONS,
    known_only=[_ACTION, *_OBSERVATIONS],
)
