"""IBM Granite. Version 4 writes Qwen's calls. The older ones write these.

<|tool_call|>[{"name": "ping", "arguments": {"host": "db1"}}]
<function_call> {"name": "ping", "arguments": {"host": "db1"}}
"""

from attrs import evolve

from stages.dialects.common import BARE_JSON, ENVELOPE, THINK
from stages.dialects.declaration import Dialect, Form, Sign, Think, Turns
from stages.dialects.qwen import JSON, XML

_THOUGHTS = Think("Here is my thought process:", "Here is my response:")
_RESPONSE = ("<response>", "</response>")
_LIST = Form(
    opener=("<|tool_call|>", "<tool_call>"), calls=[ENVELOPE], closer=("</tool_call>", "<|/tool_call|>"), brackets=True
)
_TOOL_TURNS = ("<|start_of_role|>available_tools<|end_of_role|>", "<|start_of_role|>tools<|end_of_role|>")
_TURNS = Turns(
    system=("<|start_of_role|>system<|end_of_role|>", *_TOOL_TURNS),
    user="<|start_of_role|>user<|end_of_role|>",
    assistant="<|start_of_role|>assistant<|end_of_role|>",
)

GRANITE = Dialect(
    name="granite",
    models="Granite 3 and 4",
    think=[THINK, _THOUGHTS],
    forms=[JSON, XML, _LIST, *BARE_JSON],
    discard=_RESPONSE,
    results="<tool_response>",
    stops="<|end_of_text|>",
    special="<|tool_call|>",
    signs=[
        Sign(_TURNS),
        Sign(_TURNS, "<tool_call> <function=", XML),
        Sign(_TURNS, _TOOL_TURNS, evolve(_LIST, closer=())),
    ],
    known_only=[_THOUGHTS, *_RESPONSE],
)
GRANITE_20B = Dialect(
    name="granite-20b",
    models="Granite 20B function calling",
    think=[THINK],
    forms=[Form(opener="<function_call>", calls=[ENVELOPE])],
    discard=[f'<function_call> {{{{ "name" : "no_function" {rest} }}}}' for rest in (', "arguments" : {{ }}', "")],
    stops="<|endoftext|>",
    signs=[Sign(Turns(system="SYSTEM: ", user="USER: ", assistant="\nASSISTANT:"), "<|function_call_library|>")],
)
