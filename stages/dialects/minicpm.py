"""MiniCPM5.

<function name="ping"><param name="host">db1</param><param name="note"><![CDATA[a < b]]></param></function>
"""

from stages.dialects.bodies import Tagged
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign
from stages.dialects.turns import CHATML

_CALL = Call(
    head="<function name={name}>",
    body=Tagged(key="<param name={key}>", closer="</param>", cdata=True),
    end="</function>",
)

MINICPM = Dialect(
    name="minicpm",
    models="MiniCPM5",
    think=[THINK],
    forms=[Form(calls=[_CALL])],
    stops="<|im_end|>",
    special=("<function", "</function>", "<param", "</param>"),
    results="<tool_response>",
    signs=[Sign(CHATML, '<function name="{_}"> <param name=')],
)
