"""FunctionGemma.

<start_function_call>call:ping{host:<escape>db1<escape>,count:3}<end_function_call>
"""

from stages.dialects.bodies import BareObject
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Turns

_START, _END, _QUOTE = "<start_function_call>", "<end_function_call>", "<escape>"
_TURNS = Turns(
    system="<start_of_turn>developer",
    user="<start_of_turn>user",
    assistant=("<start_of_turn>model", "<end_function_response>"),
)

FUNCTIONGEMMA = Dialect(
    name="functiongemma",
    models="FunctionGemma",
    think=[THINK],
    forms=[Form(opener=_START, calls=[Call(head="call:{name}", body=BareObject(quote=_QUOTE))], closer=_END)],
    stops=("<start_function_response>", "<end_of_turn>"),
    special=(_START, _END, _QUOTE),
    signs=[Sign(_TURNS, ("<start_function_declaration>", "You are a model that can do function calling"))],
    results="<start_function_response>",
)
