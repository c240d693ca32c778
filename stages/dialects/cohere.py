"""Cohere's Command models. Command R and R+ write `Action:` and a fenced list of the same objects, without ids.

<|START_THINKING|>Check it.<|END_THINKING|>
<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "ping", "parameters": {"host": "db1"}}]<|END_ACTION|>
"""

from stages.dialects.bodies import Envelope
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns

_CALL = Call(body=Envelope(name="tool_name", arguments="parameters"))
_ANSWER = ("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>")
_ACTION = Form(opener=("Action: ```json", "Action: ```"), calls=[_CALL], closer="```", brackets=True, plain=True)
_TURNS = Turns(
    system="<|SYSTEM_TOKEN|>",
    user="<|USER_TOKEN|>",
    assistant="<|CHATBOT_TOKEN|>",
    headings=("# System Preamble", "# Safety Preamble"),
)

COHERE = Dialect(
    name="cohere",
    models="Command R7B, Command A and later",
    think=[Think("<|START_THINKING|>", "<|END_THINKING|>")],
    forms=[Form(opener="<|START_ACTION|>", calls=[_CALL], closer="<|END_ACTION|>", brackets=True)],
    discard=_ANSWER,
    stops="<|END_OF_TURN_TOKEN|>",
    special=("<|START_THINKING|>", "<|END_THINKING|>", "<|START_ACTION|>", "<|END_ACTION|>", *_ANSWER),
    signs=[Sign(_TURNS), Sign(_TURNS, "# System Preamble")],
    results="<|START_TOOL_RESULT|>",
)
COMMAND_R = Dialect(
    name="command-r",
    models="Command R, Command R+",
    think=[THINK],
    forms=[_ACTION],
    stops=COHERE.stops,
    signs=[Sign(_TURNS, "# Safety Preamble The instructions in this section override")],
    known_only=[_ACTION],
)
