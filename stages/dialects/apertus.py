"""Apertus. The tool's name is the key of an object, and the arguments are its value.

<|tools_prefix|>[{"ping": {"host": "db1"}}]<|tools_suffix|>
"""

from stages.dialects.bodies import JsonObject
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns

_CALL = Call(head='{{ "{name}" :', body=JsonObject(), end="}}")

APERTUS = Dialect(
    name="apertus",
    models="Apertus",
    think=[Think("<|inner_prefix|>", "<|inner_suffix|>")],
    forms=[Form(opener="<|tools_prefix|>", calls=[_CALL], closer="<|tools_suffix|>", brackets=True)],
    stops="<|assistant_end|>",
    special=("<|inner_prefix|>", "<|inner_suffix|>", "<|tools_prefix|>", "<|tools_suffix|>"),
    signs=[Sign(Turns(system="<|system_start|>", user="<|user_start|>", assistant="<|assistant_start|>"))],
)
