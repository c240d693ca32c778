"""transformers' `generate`, with a streamer that splits: `python generate.py ibm-granite/granite-4.0-350m`."""

import sys
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

import pipeline

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "Get the weather in a city.", "parameters": PARAMETERS}
TOOLS: list[Any] = [{"type": "function", "function": FUNCTION}]


class Streamer:
    """`generate` puts the prompt first, and then each new token."""

    def __init__(self, parser: pipeline.TokenParser) -> None:
        self.parser = parser
        self.steps: list[pipeline.Step] = []
        self.had_prompt = False

    def put(self, ids: Any) -> None:
        if self.had_prompt:
            self.show(self.parser.feed(ids))
        self.had_prompt = True

    def end(self) -> None:
        self.show(self.parser.finish("stop" if self.parser.ended_turn else "length"))

    def show(self, step: pipeline.Step) -> None:
        self.steps.append(step)
        print(step.content, end="", flush=True)


def turn(model: Any, tokenizer: Any, messages: list[dict[str, Any]], max_new_tokens: int = 60) -> pipeline.Message:
    prompt = tokenizer.apply_chat_template(messages, tools=TOOLS, add_generation_prompt=True, tokenize=False)
    streamer = Streamer(pipeline.TokenParser(tokenizer, prompt=prompt, tools=TOOLS))
    inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
    model.generate(**inputs, streamer=streamer, max_new_tokens=max_new_tokens, do_sample=False)
    return pipeline.collect(streamer.steps)


if __name__ == "__main__":
    tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[1]), AutoModelForCausalLM.from_pretrained(sys.argv[1])
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]
    while (message := turn(model, tokenizer, messages)).tool_calls:
        messages.append(message.to_dict(parsed_arguments=True))
        for call in message.tool_calls:
            print(call.name, call.parsed_arguments)
            messages.append({"role": "tool", "content": f"It is sunny in {call.parsed_arguments['city']}."})
    print()
