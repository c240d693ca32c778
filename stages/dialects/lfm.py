"""Liquid's LFM2.

<|tool_call_start|>[ping(host="db1"), ping(host="db2")]<|tool_call_end|>
"""

from stages.dialects.common import ENVELOPE, PYTHON, THINK
from stages.dialects.declaration import Dialect, Form, Sign
from stages.dialects.turns import CHATML

_START, _END = "<|tool_call_start|>", "<|tool_call_end|>"

LFM2 = Dialect(
    name="lfm2",
    models="LFM2, LFM2.5",
    think=[THINK],
    forms=[Form(opener=_START, calls=[PYTHON, ENVELOPE], closer=_END, brackets=True, atomic=True)],
    stops="<|im_end|>",
    special=(_START, _END),
    signs=[Sign(CHATML, ("List of tools: [", "List of tools: <|tool_list_start|>"))],
    results="<|tool_response_start|>",
)
