"""Olmo 3.

<function_calls>ping(host="db1")
ping(host="db2")</function_calls>
"""

from stages.dialects.common import PYTHON, THINK
from stages.dialects.declaration import Dialect, Form, Sign
from stages.dialects.turns import CHATML

OLMO3 = Dialect(
    name="olmo3",
    models="Olmo 3",
    think=[THINK],
    forms=[Form(opener="<function_calls>", calls=[PYTHON], closer="</function_calls>", separator="\n", section=True)],
    stops=("<|im_end|>", "<|endoftext|>"),
    signs=[Sign(CHATML, "within <function_calls></function_calls> XML tags")],
)
