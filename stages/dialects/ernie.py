"""Baidu's ERNIE. Version 4.5 writes Hermes's calls, and may wrap its answer in `<response>`. Version 5.5 writes this.

<ernie:tool_call>
<invoke name="ping"><parameter name="host">db1</parameter></invoke>
</ernie:tool_call>
"""

from attrs import evolve

from stages.dialects.common import THINK
from stages.dialects.declaration import Dialect, Sign, Think, Turns
from stages.dialects.invoke import INVOKES
from stages.dialects.qwen import JSON
from stages.dialects.turns import CHATML

_RESPONSE = ("<response>", "</response>")
_THINK = Think("<ernie:think>", "</ernie:think>")
_TURNS = Turns(
    system="<|ernie:im_start|>system", user="<|ernie:im_start|>user", assistant="<|ernie:im_start|>assistant"
)

ERNIE = Dialect(
    name="ernie",
    models="ERNIE 4.5 and 5.5",
    think=[THINK, _THINK],
    forms=[evolve(INVOKES, opener="<ernie:tool_call>", closer="</ernie:tool_call>"), JSON],
    discard=_RESPONSE,
    stops=("<|ernie:im_end|>", "<|im_end|>", "</s>"),
    signs=[Sign(_TURNS, think=_THINK), Sign(CHATML, "<global_setting> think_mode=", JSON)],
    known_only=_RESPONSE,
)
