"""GigaChat. Version 3.5 and later write DeepSeek's markup with `GCML` as its word. Version 3.1 writes this.

<|function_call|>{"name": "ping", "arguments": {"host": "db1"}}
"""

from stages.dialects.common import ENVELOPE, THINK
from stages.dialects.declaration import Dialect, Form, Sign, Turns
from stages.dialects.deepseek import dsml

_JSON = Form(opener=("<|function_call|>", "<|message_sep|> function call<|role_sep|>"), calls=[ENVELOPE])
_TURNS = Turns(
    system=("system<|role_sep|>", "developer system<|role_sep|>"),
    user="user<|role_sep|>",
    assistant="assistant<|role_sep|>",
)

GIGACHAT = Dialect(
    name="gigachat",
    models="GigaChat 3 to 4",
    think=[THINK],
    forms=[dsml("｜GCML｜", "tool_calls"), _JSON],
    stops=("<|message_sep|>", "</s>"),
    special=("<|function_call|>", "<|message_sep|>", "<|role_sep|>"),
    signs=[Sign(_TURNS, form=_JSON), Sign(_TURNS, "<｜GCML｜tool_calls>")],
)
