"""MiniMax M3. Each § stands for the token `]<]minimax[>[`.

§<tool_call>
§<invoke name="ping">§<host>db1§</host>§<ports>§<item>80§</item>§</ports>§</invoke>
§</tool_call>
"""

from stages.dialects.bodies import Elements
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think
from stages.dialects.turns import MINIMAX_ROLES

_PREFIX = "]<]minimax[>["
_CALL = Call(head=_PREFIX + '<invoke name="{name}">', body=Elements(prefix=_PREFIX), end=_PREFIX + "</invoke>")

MINIMAX_M3 = Dialect(
    name="minimax-m3",
    models="MiniMax M3",
    think=[Think("<mm:think>", "</mm:think>")],
    forms=[
        Form(
            opener=_PREFIX + "<tool_call>", calls=[_CALL], closer=_PREFIX + "</tool_call>", section=True, optional=True
        )
    ],
    stops="[e~[",
    special=(_PREFIX, "<mm:think>", "</mm:think>"),
    signs=[Sign(MINIMAX_ROLES, ("</thinking_instructions>", "<thinking_instructions>"))],
)
