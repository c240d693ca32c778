"""Hunyuan Hy3 and Hy4. A checkpoint may add a suffix to every tag, as in `<tool_call:ab12>`.

<tool_calls>
<tool_call>ping<tool_sep>
<arg_key>host</arg_key><arg_value>db1</arg_value>
</tool_call>
</tool_calls>
"""

from stages.dialects.bodies import Tagged
from stages.dialects.declaration import Call, Dialect, Form, Sign, Think, Turns

_PAIRS = Tagged(key="<arg_key{suffix}>{key}</arg_key{suffix}> <arg_value{suffix}>", closer="</arg_value{suffix}>")
_HEADS = ("<tool_call{suffix}>{name}<tool_sep{suffix}>", "<tool_call{suffix}>{name}")

HUNYUAN = Dialect(
    name="hunyuan",
    models="Hunyuan Hy3 and Hy4",
    think=[Think("<think{suffix}>", "</think{suffix}>")],
    forms=[
        Form(
            opener="<tool_calls{suffix}>",
            calls=[Call(head=head, body=_PAIRS, end="</tool_call{suffix}>") for head in _HEADS],
            closer="</tool_calls{suffix}>",
            section=True,
        )
    ],
    results="<tool_responses{suffix}>",
    stops=("<｜hy_eos｜>", "<｜hy_eos:opensource｜>"),
    signs=[Sign(Turns(user="<｜hy_User{_}｜>", assistant="<｜hy_Assistant{_}｜>"))],
)
