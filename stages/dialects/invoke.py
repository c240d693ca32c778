"""The invoke element, bare or in a wrapper.

<minimax:tool_call>
<invoke name="ping">
<parameter name="host">db1</parameter>
</invoke>
</minimax:tool_call>
"""

from attrs import evolve

from stages.dialects.bodies import Nothing, Tagged
from stages.dialects.common import ENVELOPE, THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign
from stages.dialects.turns import CHATML, MINIMAX_ROLES

INVOKES = Form(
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

MINIMAX = Dialect(
    name="minimax",
    models="MiniMax M2",
    think=[THINK],
    forms=[INVOKES],
    stops="[e~[",
    signs=[Sign(MINIMAX_ROLES), Sign(MINIMAX_ROLES, "<minimax:tool_call> <invoke")],
)

INVOKE = Dialect(
    name="invoke",
    models="any model prompted for Anthropic-style XML",
    think=[THINK],
    forms=[evolve(INVOKES, opener="<function_calls>", closer="</function_calls>"), INVOKES],
    results="<function_results>",
)
DOTS = Dialect(
    name="dots",
    models="dots",
    think=[THINK],
    forms=[
        evolve(INVOKES, opener="<dots_function_call>", closer="</dots_function_call>"),
        Form(opener="<dots_function_call>", calls=[ENVELOPE], closer="</dots_function_call>"),
    ],
    signs=[Sign(CHATML, "<dots_function_call> <invoke")],
)
