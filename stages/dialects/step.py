"""Step 3. Later versions write Qwen's calls. The sample stands in a wrapper.

<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="ping">
<steptml:parameter name="host">db1</steptml:parameter></steptml:invoke><｜tool_call_end｜>
"""

from stages.dialects.bodies import Tagged
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Turns

_CALL = Call(
    head='<｜tool_call_begin｜> function <｜tool_sep｜> <steptml:invoke name="{name}">',
    body=Tagged(key='<steptml:parameter name="{key}">', closer="</steptml:parameter>"),
    end="</steptml:invoke> <｜tool_call_end｜>",
)

STEP3 = Dialect(
    name="step3",
    models="Step 3",
    think=[THINK],
    forms=[Form(opener="<｜tool_calls_begin｜>", calls=[_CALL], closer="<｜tool_calls_end｜>", section=True)],
    stops=("<|EOT|>", "<｜end▁of▁sentence｜>"),
    special=(
        "<｜tool_calls_begin｜>",
        "<｜tool_call_begin｜>",
        "<｜tool_sep｜>",
        "<｜tool_call_end｜>",
        "<｜tool_calls_end｜>",
    ),
    signs=[Sign(Turns(system="<|BOT|>system", user="<|BOT|>user", assistant="<|BOT|>assistant"))],
)
