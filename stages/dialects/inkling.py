"""Inkling. A token at the start of each block says what the block is.

<|content_thinking|>Check it.<|end_message|>
<|message_model|>ping<|content_invoke_tool_json|>{"name": "ping", "args": {"host": "db1"}}<|end_message|>
"""

from stages.dialects.bodies import Envelope
from stages.dialects.declaration import Call, Dialect, Form, Headers, Sign, Think, Turns

_THINKING, _TEXT, _INVOKE = "<|content_thinking|>", "<|content_text|>", "<|content_invoke_tool_json|>"
_END = ("<|end_message|>", "<|content_model_end_sampling|>")

INKLING = Dialect(
    name="inkling",
    models="Inkling",
    # Only for a prompt that has opened a thinking block. Otherwise the headers say what is reasoning.
    think=[Think(_THINKING, _END[0])],
    headers=Headers(
        start="<|message_model|>",
        role="",
        message=(_THINKING, _TEXT, _INVOKE),
        end=_END,
        reasoning=_THINKING,
        content=_TEXT,
        bodies=[],
        forms=[Form(calls=[Call(body=Envelope(arguments="args"))])],
    ),
    stops=_END,
    special=("<|message_model|>", _THINKING, _TEXT, _INVOKE, *_END),
    signs=[Sign(Turns(system="<|message_system|>", user="<|message_user|>", assistant="<|message_model|>"))],
)
