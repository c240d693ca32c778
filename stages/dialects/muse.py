"""Muse. The recipient in each header says where its message goes.

 to=self<|message|>Check it.<|eom|><|start|>assistant to=ping<|message|><atem:function_calls>
<atem:invoke name="ping">
<atem:parameter name="host">db1</atem:parameter>
</atem:invoke>
</atem:function_calls>
"""

from stages.dialects.bodies import Tagged
from stages.dialects.declaration import Call, Dialect, Form, Headers, Sign, Think
from stages.dialects.turns import START_TOKENS

_CALL = Call(
    head='<atem:invoke name="{name}">',
    body=Tagged(key='<atem:parameter name="{key}">', closer="</atem:parameter>"),
    end="</atem:invoke>",
)
_FORM = Form(
    opener="<atem:function_calls>", calls=[_CALL], closer="</atem:function_calls>", section=True, optional=True
)

MUSE = Dialect(
    name="muse",
    models="Muse Glimmer and Spark",
    # Only for a prompt that has opened the message to itself. Otherwise the headers say what is reasoning.
    think=[Think("to=self<|message|>", "<|eom|><|start|>assistant")],
    headers=Headers(
        start="<|start|>",
        role="assistant",
        recipient="to=",
        message="<|message|>",
        end=("<|eom|>", "<|eot|>"),
        reasoning="self",
        content=("user", "commentary"),
        forms=[_FORM],
    ),
    stops=("<|eot|>", "<|eom|>"),
    special=("<|start|>", "<|message|>", "<|eom|>"),
    signs=[Sign(START_TOKENS, "# Valid recipients:")],
)
