"""gpt-oss.

<|channel|>analysis<|message|>Check it.<|end|><|start|>assistant
<|channel|>commentary to=functions.ping <|constrain|>json<|message|>{"host": "db1"}
"""

from stages.dialects.declaration import Dialect, Headers, Think

HARMONY = Dialect(
    name="harmony",
    models="gpt-oss",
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
    ),
    stops=("<|call|>", "<|return|>"),
    special=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
)
