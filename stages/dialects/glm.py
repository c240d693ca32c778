"""GLM.

<tool_call>ping<arg_key>host</arg_key><arg_value>db1</arg_value></tool_call>
"""

from stages.bodies import Tagged
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form

_CALL = Call(head="{name}", body=Tagged(key="<arg_key>{key}</arg_key> <arg_value>", closer="</arg_value>"))

GLM = Dialect(
    name="glm",
    models="GLM 4.5 to 5",
    think=[THINK],
    forms=[Form(opener="<tool_call>", calls=[_CALL], closer="</tool_call>", drops_space=True)],
    stops=("<|observation|>", "<|user|>", "<|endoftext|>"),
)
