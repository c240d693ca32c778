"""Upstage's Solar Open.

<|think|>Check it.<|end|><|begin|>assistant<|tool_calls|>
<|tool_call:begin|>a1<|tool_call:name|>ping<|tool_call:args|>{"host": "db1"}<|tool_call:end|>
"""

from stages.dialects.bodies import JsonObject
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns

_NEXT = "<|end|><|begin|>assistant"
_BEGIN, _NAME, _ARGS, _END = (f"<|tool_call:{part}|>" for part in ("begin", "name", "args", "end"))
_CALL = Call(head=f"{_BEGIN}{{id}}{_NAME}{{name}}{_ARGS}", body=JsonObject(), end=_END)

SOLAR = Dialect(
    name="solar",
    models="Solar Open",
    think=[Think("<|think|>", _NEXT)],
    forms=[Form(opener="<|tool_calls|>", calls=[_CALL], section=True, optional=True, keeps_id="[a-z0-9]{10}")],
    discard=("<|content|>", _NEXT),
    stops=("<|calls|>", "<|flush|>", "<|end|>"),
    special=("<|think|>", "<|end|>", "<|begin|>", "<|content|>", "<|tool_calls|>", _BEGIN, _NAME, _ARGS, _END),
    signs=[Sign(Turns(system="<|begin|>system", user="<|begin|>user", assistant="<|begin|>assistant"))],
)
