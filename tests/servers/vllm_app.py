"""vLLM's own routes and error handlers, over the scripted engine of the plugin's tests."""

from argparse import Namespace

from fastapi import FastAPI
from vllm.entrypoints.openai.chat_completion.api_router import router as chat_routes
from vllm.entrypoints.openai.completion.api_router import router as completion_routes
from vllm.entrypoints.openai.completion.serving import OpenAIServingCompletion
from vllm.entrypoints.openai.models.api_router import router as model_routes
from vllm.entrypoints.serve.exception_handling.register import init_exception_handler
from vllm.entrypoints.serve.tokenize.api_router import router as token_routes
from vllm.entrypoints.serve.tokenize.serving import ServingTokenization

from tests.pipeline.vllm.server import Server, _made

_EFFORT_MAP = {"high": "low"}  # --reasoning-effort-map


def build(folder, script):
    """The application, and a function that starts it again with other parsers."""
    app = FastAPI()
    app.state.args = Namespace(log_error_stack=False)
    init_exception_handler(app)
    for routes in (chat_routes, completion_routes, model_routes, token_routes):
        app.include_router(routes)

    def restart(reasoning_parser, tool_parser):
        server = Server(folder, reasoning_parser or "", tool_parser, reasoning_effort_map=_EFFORT_MAP)
        if configure := getattr(
            server.engine.renderer, "set_chat_template_config", None
        ):  # newer versions keep it there
            from vllm.renderers.types import ChatTemplateConfig

            configure(ChatTemplateConfig(reasoning_effort_map=_EFFORT_MAP))
        server.engine.write = lambda prompt: (script.answer(prompt), script.size)
        app.state.openai_serving_chat, app.state.openai_serving_models = server.chat_handler, server.models
        app.state.openai_serving_completion = OpenAIServingCompletion(
            server.engine, server.models, online_renderer=server.renderer, request_logger=None
        )
        template = {"chat_template": None, "chat_template_content_format": "auto"}
        app.state.serving_tokenization = _made(ServingTokenization, server.models, server.renderer, **template)

    return app, restart
