"""DeepSeek. Each sample stands in a wrapper of its own.

<｜tool▁call▁begin｜>ping<｜tool▁sep｜>{"host": "db1"}<｜tool▁call▁end｜>

<｜DSML｜invoke name="ping">
<｜DSML｜parameter name="host" string="true">db1</｜DSML｜parameter>
</｜DSML｜invoke>
"""

from attrs import evolve

from stages.dialects.bodies import JsonObject, Nothing, Tagged
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Turns

_BEGIN, _SEP, _END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
_PLAIN = Call(head=_BEGIN + "{name}" + _SEP, body=JsonObject(), end=_END)
_FENCED = Call(head=_BEGIN + "function" + _SEP + "{name} ```json", body=JsonObject(), end=("``` " + _END, _END))
_V3 = Form(
    opener="<｜tool▁calls▁begin｜>",
    calls=[_PLAIN, _FENCED],
    closer="<｜tool▁calls▁end｜>",
    section=True,
    optional=True,
    noise=True,
)


def dsml(token: str, *wrappers: str) -> Form:
    """The markup whose every tag begins with this token. A token that ends in a space may have one after it."""
    invoke, end = f'<{token}invoke name="{{name}}"', f"</{token}invoke>"
    parameters = Tagged(
        key=f'<{token}parameter name="{{key}}" string="{{type}}">',
        closer=f"</{token}parameter>",
        string_type="true",
        damaged=f'<{token}parameter name="{{key}}">',
    )
    return Form(
        opener=[f"<{token}{name}>" for name in wrappers],
        calls=[
            Call(head=invoke + ">", body=parameters, end=end),
            Call(head=invoke + ">", body=JsonObject(), end=end),
            Call(head=invoke + " />", body=Nothing()),
        ],
        closer=[f"</{token}{name}>" for name in wrappers],
        section=True,
        optional=True,
    )


_DSML = dsml("｜DSML｜ ", "calls", "tool_calls", "function_calls", "toolcalls", "tool")
_TURNS = Turns(
    user="<｜User｜>",
    assistant=("<｜Assistant｜>", "<｜tool▁outputs▁end｜>", "<｜tool▁output▁end｜>", "</function_results>"),
)

DEEPSEEK = Dialect(
    name="deepseek",
    models="DeepSeek V3 to V4.1, R1",
    think=[THINK],
    forms=[_DSML, _V3, dsml("｜｜DSML｜｜ ", "calls", "tool_calls", "function_calls")],
    stops="<｜end▁of▁sentence｜>",
    signs=[
        Sign(_TURNS, form=_V3),
        Sign(_TURNS, _BEGIN + "function" + _SEP, evolve(_V3, calls=[_FENCED, _PLAIN])),
        Sign(_TURNS, "<｜DSML｜ calls>"),
        *(Sign(_TURNS, f"<｜DSML｜{name}>", dsml("｜DSML｜", name)) for name in ("tool_calls", "function_calls")),
    ],
    results=("<｜tool▁outputs▁begin｜>", "<｜tool▁output▁begin｜>", "<function_results>"),
)
