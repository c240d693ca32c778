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


def _invokes(namespace: str, *wrappers: str) -> Form:
    invoke, parameter = f"{namespace}invoke", f"{namespace}parameter"
    body = Tagged(key=f"<{parameter} name={{key}}>", closer=f"</{parameter}>")
    return Form(
        opener=[f"<{wrapper}>" for wrapper in wrappers],
        calls=[
            Call(head=f"<{invoke} name={{name}}>", body=body, end=f"</{invoke}>"),
            Call(head=f'<{invoke} name="{{name}}" />', body=Nothing()),
        ],
        closer=[f"</{wrapper}>" for wrapper in wrappers],
        section=True,
        optional=True,
    )


INVOKES = _invokes("", "minimax:tool_call", "function_calls")
_NAMESPACE = "antml:"  # Anthropic's own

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
    forms=[
        evolve(INVOKES, opener="<function_calls>", closer="</function_calls>"),
        INVOKES,
        _invokes(_NAMESPACE, _NAMESPACE + "function_calls"),
    ],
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
