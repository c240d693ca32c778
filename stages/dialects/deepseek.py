"""DeepSeek. Each sample stands in a wrapper of its own.

<｜tool▁call▁begin｜>ping<｜tool▁sep｜>{"host": "db1"}<｜tool▁call▁end｜>

<｜DSML｜invoke name="ping">
<｜DSML｜parameter name="host" string="true">db1</｜DSML｜parameter>
</｜DSML｜invoke>
"""

from stages.bodies import JsonObject, Nothing, Tagged
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form

_BEGIN, _SEP, _END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
_V3 = Form(
    opener="<｜tool▁calls▁begin｜>",
    calls=[
        Call(head=_BEGIN + "{name}" + _SEP, body=JsonObject(), end=_END),
        Call(head=_BEGIN + "function" + _SEP + "{name} ```json", body=JsonObject(), end=("``` " + _END, _END)),
    ],
    closer="<｜tool▁calls▁end｜>",
    section=True,
    optional=True,
    noise=True,
)

_WRAPPERS = ("tool_calls", "function_calls", "calls", "toolcalls", "tool")
_INVOKE, _INVOKE_END = '<｜DSML｜ invoke name="{name}"', "</｜DSML｜ invoke>"
_PARAMETERS = Tagged(
    key='<｜DSML｜ parameter name="{key}" string="{type}">',
    closer="</｜DSML｜ parameter>",
    string_type="true",
)
_DSML = Form(
    opener=[f"<｜DSML｜ {name}>" for name in _WRAPPERS],
    calls=[
        Call(head=_INVOKE + ">", body=_PARAMETERS, end=_INVOKE_END),
        Call(head=_INVOKE + ">", body=JsonObject(), end=_INVOKE_END),
        Call(head=_INVOKE + " />", body=Nothing()),
    ],
    closer=[f"</｜DSML｜ {name}>" for name in _WRAPPERS],
    section=True,
    optional=True,
)

DEEPSEEK = Dialect(
    name="deepseek", models="DeepSeek V3 to V4.1, R1", think=[THINK], forms=[_DSML, _V3], stops="<｜end▁of▁sentence｜>"
)
