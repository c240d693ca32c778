"""InternLM.

<|action_start|><|plugin|>
{"name": "ping", "parameters": {"host": "db1"}}<|action_end|>
"""

from stages.dialects.common import ENVELOPE, THINK
from stages.dialects.declaration import Dialect, Form, Sign
from stages.dialects.turns import CHATML

INTERNLM = Dialect(
    name="internlm",
    models="InternLM 2 and 3, Intern-S1",
    think=[THINK],
    forms=[Form(opener="<|action_start|> <|plugin|>", calls=[ENVELOPE], closer="<|action_end|>")],
    stops="<|im_end|>",
    special=("<|action_start|>", "<|plugin|>", "<|action_end|>"),
    signs=[Sign(CHATML, "<|action_start|> <|plugin|>")],
)
