"""Declarations that several families share."""

from stages.bodies import Envelope
from stages.dialects.declaration import Call, Form, Think

THINK = Think("<think>", "</think>")

# {"name": "ping", "arguments": {"host": "db1"}}
ENVELOPE = Call(body=Envelope())

# Any model may write that with no marker: alone, in a list, or in a fence that is the whole answer.
BARE_JSON = (
    Form(calls=[ENVELOPE], separator=";", closer="</tool_call>", plain=True),
    Form(calls=[ENVELOPE], brackets=True, plain=True, atomic=True),
    Form(opener=("```json", "```"), calls=[ENVELOPE], closer="```", plain=True, atomic=True, where="alone"),
)
