"""vLLM's or SGLang's own HTTP handlers on loopback, with a script in place of the model.

    python -m tests.servers.scripted vllm --port 8001 --reasoning-parser qwen3 --tool-call-parser qwen3_coder

`PUT /script` takes `{"outputs": [text, ...], "size": 1}`: what the model writes, and how many tokens a step. Each
request takes the next output, and the last one is used again and again. `PUT /parsers` takes
`{"reasoning_parser": ..., "tool_parser": ...}`, and stands for a restart with those flags. `GET /prompts` gives the
prompts that the model has had since the script was set. The model is named "m".
"""

import importlib
import os
import socket
import tempfile
from importlib.metadata import version
from pathlib import Path

import click
import uvicorn
from fastapi import Body

from tests.pipeline.vllm import tokenizer

TEMPLATE = Path(__file__).with_name("xml.jinja")


class Script:
    def __init__(self):
        self.set(["Hm.\n</think>\n\nHello."])

    def set(self, outputs, size=1):
        self._outputs, self.size, self.prompts = outputs, size, []

    def answer(self, prompt):
        if "Reply with only the word OK" in prompt:  # the gateway's own probe, which takes nothing from the script
            return "Easy.\n</think>\n\nOK" if prompt.rstrip().endswith("<think>") else "OK"
        self.prompts.append(prompt)
        return self._outputs[min(len(self.prompts), len(self._outputs)) - 1]


@click.command()
@click.argument("kind", type=click.Choice(["vllm", "sglang"]))
@click.option("--port", default=0)
@click.option("--reasoning-parser")
@click.option("--tool-call-parser")
@click.option("--chat-template", type=click.Path(exists=True, path_type=Path), default=TEMPLATE)
def main(kind, port, reasoning_parser, tool_call_parser, chat_template):
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_LOGGING_STREAM="ext://sys.stderr")
    script = Script()
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", port)) as listener:
        tokenizer.save(folder, chat_template.read_text())
        app, restart = importlib.import_module(f"tests.servers.{kind}_app").build(folder, script)
        restart(reasoning_parser, tool_call_parser)

        @app.put("/script")
        def set_script(outputs: list[str], size: int = Body(1)):
            script.set(outputs, size)

        @app.put("/parsers")
        def set_parsers(reasoning_parser: str | None = Body(None), tool_parser: str | None = Body(None)):
            restart(reasoning_parser, tool_parser)

        app.get("/installed")(lambda: version(kind))
        app.get("/prompts")(lambda: script.prompts)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
