"""Kimi K2 and K3. Each sample stands in a wrapper of its own.

<|tool_call_begin|>functions.ping:0<|tool_call_argument_begin|>{"host": "db1"}<|tool_call_end|>

<|open|>call tool="ping" index="1"<|sep|><|open|>argument key="host" type="string"<|sep|>db1
<|close|>argument<|sep|><|close|>call<|sep|>
"""

import re

from stages.dialects.bodies import JsonObject, Tagged
from stages.dialects.common import THINK
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns


def name_in_id(call_id: str) -> str:
    return re.sub(r"^functions\.|:\d+$", "", call_id)


def unescape(attribute: str) -> str:
    return attribute.replace("&quot;", '"').replace("&amp;", "&")


def _open(tag: str) -> str:
    return f"<|open|> {tag} <|sep|>"


def _close(tag: str) -> str:
    return f"<|close|> {tag} <|sep|>"


_K2 = Form(
    opener="<|tool_calls_section_begin|>",
    calls=[
        Call(head="<|tool_call_begin|> {id} <|tool_call_argument_begin|>", body=JsonObject(), end="<|tool_call_end|>")
    ],
    closer="<|tool_calls_section_end|>",
    section=True,
    optional=True,
    noise=True,
    name_of=name_in_id,
    keeps_id=".+",
)

_CALL = _open('call tool="{name}" index="{_}"')
_ARGUMENTS = Tagged(
    key=_open('argument key="{key}" type="{type}"'), closer=_close("argument"), string_type="string", key_of=unescape
)
_K3 = Form(
    opener=_open("tools"),
    calls=[
        Call(head=_CALL, body=_ARGUMENTS, end=_close("call")),
        Call(head=_CALL + _open('json type="object"'), body=JsonObject(), end=_close("json") + _close("call")),
    ],
    closer=_close("tools"),
    section=True,
    optional=True,
    name_of=unescape,
)

_K3_THINK = Think("<|open|>think<|sep|>", (_close("think"), _open("response")))
_K2_TURNS = Turns(system="<|im_system|>", user="<|im_user|>", assistant="<|im_assistant|>assistant<|im_middle|>")
_K3_TURNS = Turns(
    system='<|open|>message role="system"',
    user='<|open|>message role="user"',
    assistant=_open('message role="assistant"'),
)

KIMI = Dialect(
    name="kimi",
    models="Kimi K2 and K3, Kimi-VL",
    think=[_K3_THINK, THINK, Think("◁think▷", "◁/think▷")],
    forms=[_K3, _K2],
    discard=(_open("response"), _close("response"), _close("message")),
    stops=("<|im_end|>", "<|end_of_msg|>"),
    special=("<|open|>", "<|close|>", "<|sep|>"),
    signs=[Sign(_K2_TURNS, form=_K2, think=THINK), Sign(_K3_TURNS)],
)
