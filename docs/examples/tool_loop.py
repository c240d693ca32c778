"""A tool loop on the openai SDK, for a server that sends raw text.

    python tool_loop.py http://127.0.0.1:8000/v1 reasoning

Say `reasoning` if the model's chat template opens the think block, and `content` if it does not.
"""

import json
import sys
from typing import Any, Literal

from openai import OpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionFunctionToolParam

import pipeline

PARAMETERS: dict[str, object] = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS: list[ChatCompletionFunctionToolParam] = [
    {"type": "function", "function": {"name": "get_weather", "parameters": PARAMETERS}}
]


def get_weather(city: str) -> str:
    return f"It is sunny in {city}."


def ask(client: OpenAI, model: str, question: str, start: Literal["reasoning", "content"] = "reasoning") -> str:
    messages: list[Any] = [{"role": "user", "content": question}]
    while True:
        stream = client.chat.completions.create(model=model, messages=messages, tools=TOOLS, stream=True)
        state = ChatCompletionStreamState()
        for chunk in pipeline.split_chunks(stream, tools=TOOLS, start=start):
            state.handle_chunk(chunk)
            for note in (note for choice in chunk.choices for note in getattr(choice, "notes", [])):
                if note.get("failed"):  # or a turn that lost its call would pass for the answer
                    raise RuntimeError(f"the model made a call that cannot run: {note['kind']}")
        reply = state.get_final_completion().choices[0].message
        if not reply.tool_calls:
            return reply.content or ""
        messages.append(reply)
        for call in reply.tool_calls:
            result = get_weather(json.loads(call.function.arguments)["city"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    start: Any = sys.argv[2]
    with OpenAI(base_url=sys.argv[1], api_key="unused") as client:
        print(ask(client, client.models.list().data[0].id, "What is the weather in Oslo?", start))
