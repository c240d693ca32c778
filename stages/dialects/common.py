"""Declarations that several families share."""

from attrs import evolve

from stages.dialects.bodies import Envelope, Keywords
from stages.dialects.declaration import Call, Form, Think

THINK = Think("<think>", "</think>")

# What a model writes when it is told to think, but was not trained to.
IMPROVISED = tuple(Think(f"<{word}>", f"</{word}>", paired=True) for word in ("thinking", "thought", "reasoning"))

# {"name": "ping", "arguments": {"host": "db1"}}
ENVELOPE = Call(body=Envelope())

# ping(host="db1")
PYTHON = Call(head="{name}", body=Keywords())

# {"tool_calls": [envelope, envelope]}
LISTED = Form(opener='{{ "tool_calls" : [', calls=[ENVELOPE], separator=",", closer="] }}", plain=True, atomic=True)

_FENCED = Form(opener=("```json", "```"), calls=[ENVELOPE], closer="```", plain=True, atomic=True, where="alone")
_FENCED_PYTHON = evolve(_FENCED, opener=("```tool_code", "```"), calls=[PYTHON], separator=",")

# Any model may write an envelope with no marker: alone, in a list, in tags of its own making, or in a fence that is
# the whole answer.
BARE_JSON = (
    Form(calls=[ENVELOPE], separator=";", closer="</tool_call>", plain=True),
    Form(calls=[ENVELOPE], brackets=True, plain=True, atomic=True),
    LISTED,
    *(
        Form(opener=f"<{tag}>", calls=[ENVELOPE], closer=f"</{tag}>", plain=True)
        for tag in ("tool", "tools", "function", "function-call", "functioncall")
    ),
    _FENCED,
    evolve(_FENCED, brackets=True),
    evolve(
        _FENCED, opener=[f"{fence} {LISTED.opener[0]}" for fence in _FENCED.opener], closer="] }} ```", separator=","
    ),
)

# An answer that is only Python calls.
BARE_PYTHON = (
    Form(calls=[PYTHON], separator=",", plain=True, atomic=True, where="alone"),
    _FENCED_PYTHON,
    evolve(_FENCED_PYTHON, brackets=True),
)
