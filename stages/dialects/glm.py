"""GLM, and the families that took its tags.

<tool_call>ping<arg_key>host</arg_key><arg_value>db1</arg_value></tool_call>
"""

from attrs import evolve

from stages.dialects.bodies import Tagged
from stages.dialects.common import ENVELOPE, THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns
from stages.dialects.qwen import JSON
from stages.dialects.turns import CHATML


def _pairs(wrapper: str, prefix: str) -> Form:
    key = f"<{prefix}_key>{{key}}</{prefix}_key>"
    body = Tagged(key=f"{key} <{prefix}_value>", closer=f"</{prefix}_value>", damaged=key)
    return Form(opener=f"<{wrapper}>", calls=[Call(head="{name}", body=body)], closer=f"</{wrapper}>", drops_space=True)


GLM = Dialect(
    name="glm",
    models="GLM 4.5 to 5",
    think=[THINK],
    forms=[_pairs("tool_call", "arg")],
    results=("<tool_response>", "<|observation|>"),
    stops=("<|observation|>", "<|user|>", "<|endoftext|>"),
    signs=[Sign(Turns(system="[gMASK]<sop>", user="<sop><|user|>", assistant="<|assistant|>"))],
)
LING = evolve(
    GLM,
    name="ling",
    models="Ling 3",
    forms=[*GLM.forms, JSON],
    stops="<|role_end|>",
    signs=[Sign(Turns(system="<role>SYSTEM</role>", user="<role>HUMAN</role>", assistant="<role>ASSISTANT</role>"))],
)
LAGUNA = evolve(
    GLM,
    name="laguna",
    models="Poolside Laguna",
    stops=("</assistant>", "〈|EOS|〉"),
    signs=[Sign(Turns(system="<system>", user="<user>", assistant="<assistant>"))],
    known_only=["</assistant>"],
)
SPARK = evolve(
    GLM,
    name="spark",
    models="Spark 2.5",
    stops="<｜end▁of▁sentence｜>",
    signs=[Sign(Turns(system="<|System|>", user="<|User|>", assistant="<|Bot|>"))],
)
IQUEST = Dialect(
    name="iquest",
    models="IQuest Q1",
    think=[THINK],
    forms=[_pairs("iquest_tool_call", "arg")],
    signs=[Sign(CHATML, "<iquest_tool_call>{_} <arg_key>")],
)
XING = Dialect(name="xing", models="Xing 4", think=[THINK], forms=[_pairs("tool_call", "param"), JSON])
LONGCAT = Dialect(
    name="longcat",
    models="LongCat",
    think=[Think("<longcat_think>", "</longcat_think>"), THINK],
    forms=[
        Form(opener="<longcat_tool_call>", calls=[ENVELOPE], closer="</longcat_tool_call>"),
        _pairs("longcat_tool_call", "longcat_arg"),
    ],
    stops="</longcat_s>",
)
