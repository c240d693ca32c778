"""Upstage's Solar Open.

<|think|>Check it.<|end|><|begin|>assistant<|tool_calls|>
<|tool_call:begin|>a1<|tool_call:name|>ping<|tool_call:args|>{"host": "db1"}<|tool_call:end|>
"""

from attrs import evolve

from stages.dialects.bodies import JsonObject
from stages.dialects.declaration import Call, Dialect, Form, Headers, Sign, Think, Turns

_THINK, _CONTENT, _CALLS = "<|think|>", "<|content|>", "<|tool_calls|>"
_BEGIN, _NAME, _ARGS, _END = (f"<|tool_call:{part}|>" for part in ("begin", "name", "args", "end"))
_CALL = Call(head=f"{_BEGIN}{{id}}{_NAME}{{name}}{_ARGS}", body=JsonObject(), end=_END)
_FORM = Form(opener=_CALLS, calls=[_CALL], section=True, optional=True, keeps_id="[a-z0-9]{10}")

SOLAR = Dialect(
    name="solar",
    models="Solar Open",
    # Only for a prompt that has opened the thinking. Otherwise the headers say what is reasoning.
    think=[Think(_THINK, "<|end|><|begin|>assistant")],
    forms=[_FORM],
    headers=Headers(
        start="<|begin|>",
        role="assistant",
        message=(_THINK, _CONTENT, _CALLS),
        end=("<|end|>", "<|calls|>", "<|flush|>"),
        reasoning=_THINK,
        content=_CONTENT,
        bodies=[],
        forms=[evolve(_FORM, opener=())],
    ),
    stops=("<|calls|>", "<|flush|>", "<|end|>"),
    special=("<|begin|>", "<|end|>", _THINK, _CONTENT, _CALLS, _BEGIN, _NAME, _ARGS, _END),
    signs=[Sign(Turns(system="<|begin|>system", user="<|begin|>user", assistant="<|begin|>assistant"))],
    results="<|tool_response:begin|>",
)
