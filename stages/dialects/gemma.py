"""Gemma 4.

<|tool_call>call:ping{host:<|"|>db1<|"|>,count:3}<tool_call|>
"""

from stages.dialects.bodies import BareObject, Keywords
from stages.dialects.common import BARE_PYTHON
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns

_CALLS = [
    Call(head="call:{name}", body=BareObject(quote='<|"|>'), damaged=(":{name}", "{name}")),
    Call(head="call:{name}", body=Keywords()),
]
_TURNS = Turns(system="<|turn>system", user="<|turn>user", assistant=("<|turn>model", "<tool_response|>"))

GEMMA4 = Dialect(
    name="gemma4",
    models="Gemma 4",
    think=[
        Think(opener, "<channel|>") for opener in ("<|channel>thought", "<|channel><|channel>thought", "<|channel>")
    ],
    forms=[
        Form(opener="<|tool_call>", calls=_CALLS, closer="<tool_call|>"),
        Form(calls=_CALLS, closer="<tool_call|>", plain=True, where="first"),
        *BARE_PYTHON,
    ],
    preface="thought <channel|>",
    results="<|tool_response>",
    stops=("<|tool_response>", "<turn|>", "<eos>"),
    special=("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
    signs=[Sign(_TURNS)],
)
