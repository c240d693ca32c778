"""The invoke element, bare or in a wrapper.

<minimax:tool_call>
<invoke name="ping">
<parameter name="host">db1</parameter>
</invoke>
</minimax:tool_call>
"""

from attrs import evolve

from stages.bodies import Nothing, Tagged
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form

_FORM = Form(
    opener=("<minimax:tool_call>", "<function_calls>"),
    calls=[
        Call(
            head="<invoke name={name}>",
            body=Tagged(key="<parameter name={key}>", closer="</parameter>"),
            end="</invoke>",
        ),
        Call(head='<invoke name="{name}" />', body=Nothing()),
    ],
    closer=("</minimax:tool_call>", "</function_calls>"),
    section=True,
    optional=True,
)

MINIMAX = Dialect(name="minimax", models="MiniMax M2", think=[THINK], forms=[_FORM], stops="[e~[")
INVOKE = evolve(MINIMAX, name="invoke", models="any model prompted for Anthropic-style XML", stops=())
