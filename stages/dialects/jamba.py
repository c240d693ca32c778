"""Jamba, and the other families that put JSON in `<tool_calls>`. MiniMax M1 writes one object a line, with no list.

<tool_calls>[{"name": "ping", "arguments": {"host": "db1"}}]</tool_calls>
"""

from attrs import evolve

from stages.dialects.common import ENVELOPE, THINK
from stages.dialects.declaration import Dialect, Form, Sign, Think, Turns
from stages.dialects.turns import ROLE_TOKENS

_LINES = Form(opener="<tool_calls>", calls=[ENVELOPE], closer="</tool_calls>", section=True)
_LIST = evolve(_LINES, section=False, brackets=True)

JAMBA = Dialect(name="jamba", models="Jamba", think=[THINK], forms=[_LIST], special=("<tool_calls>", "</tool_calls>"))

_ANSWER = ("<answer>", "</answer>")
HUNYUAN_A13B = evolve(
    JAMBA,
    name="hunyuan-a13b",
    models="Hunyuan A13B",
    discard=_ANSWER,
    stops="<|eos|>",
    signs=[Sign(Turns(user="<|extra_4|>", assistant="<|extra_0|>"))],
    known_only=_ANSWER,
)

_STEPS = Think("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]")
_FINAL = "[END FINAL RESPONSE]"
APRIEL = evolve(
    JAMBA,
    name="apriel",
    models="Apriel 1.5 and 1.6",
    think=[_STEPS],
    discard=_FINAL,
    stops=("<|end|>", "</s>"),
    signs=[
        Sign(Turns(system="<|begin_system|>", user="<|begin_user|>", assistant="<|begin_assistant|>")),
        Sign(ROLE_TOKENS, "systematic AI assistant built by ServiceNow"),
    ],
    known_only=[_STEPS, _FINAL],
)

_M1_TURNS = Turns(
    system="<beginning_of_sentence>system",
    user="<beginning_of_sentence>user",
    assistant="<beginning_of_sentence>ai name=assistant",
)
MINIMAX_M1 = evolve(
    JAMBA, name="minimax-m1", models="MiniMax M1", forms=[_LINES], stops="<end_of_sentence>", signs=[Sign(_M1_TURNS)]
)
