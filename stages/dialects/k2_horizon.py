"""K2 Horizon.

<ifm|tool_calls><ifm|tool_call>ping<ifm|arg_key>host</ifm|arg_key><ifm|arg_value>db1</ifm|arg_value>
</ifm|tool_call></ifm|tool_calls>
"""

from stages.dialects.bodies import Envelope, Tagged
from stages.dialects.declaration import Call, Dialect, Form, Think

_KEY, _VALUE = "<ifm|arg_key>{key}</ifm|arg_key>", "<ifm|arg_value>"
_PAIRS = Tagged(
    key=f"{_KEY} {_VALUE}", other_keys=f"{_KEY} <ifm|arg_type>{{_}}</ifm|arg_type> {_VALUE}", closer="</ifm|arg_value>"
)
_CALLS = [
    Call(head="<ifm|tool_call>{name}", body=_PAIRS, end="</ifm|tool_call>"),
    Call(head="<ifm|tool_call>", body=Envelope(), end="</ifm|tool_call>"),
]

K2_HORIZON = Dialect(
    name="k2-horizon",
    models="K2 Horizon",
    think=[Think(f"<ifm|{tag}>", f"</ifm|{tag}>") for tag in ("think", "think_fast", "think_faster")],
    forms=[Form(opener="<ifm|tool_calls>", calls=_CALLS, closer="</ifm|tool_calls>", section=True, optional=True)],
)
