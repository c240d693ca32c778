"""gpt-oss.

<|channel|>analysis<|message|>Check it.<|end|><|start|>assistant
<|channel|>commentary to=functions.ping <|constrain|>json<|message|>{"host": "db1"}
"""

from stages.dialects.bodies import JsonObject, Tagged
from stages.dialects.declaration import Dialect, Headers, Sign, Think
from stages.dialects.turns import START_TOKENS

# Beam has the same headers, and writes its arguments in these tags.
_BEAM = Tagged(key='<rfl:parameter name="{key}">', closer="</rfl:parameter>", padded=True)

HARMONY = Dialect(
    name="harmony",
    models="gpt-oss, Beam",
    # Only for a prompt that has opened the analysis channel. Otherwise the headers say what is reasoning.
    think=[Think("<|channel|>analysis<|message|>", "<|end|><|start|>assistant")],
    headers=Headers(
        start="<|start|>",
        role="assistant",
        channel="<|channel|>",
        recipient="to=",
        message="<|message|>",
        end=("<|end|>", "<|call|>", "<|return|>"),
        reasoning="analysis",
        content=("final", "commentary"),
        namespace="functions.",
        empty="<|constrain|>xml",
        bodies=[JsonObject(), _BEAM],
    ),
    stops=("<|call|>", "<|return|>"),
    special=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
    signs=[Sign(START_TOKENS, "# Valid channels:")],
)
