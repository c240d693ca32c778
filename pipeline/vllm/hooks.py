"""What the plugin needs of vLLM. It is checked at start-up, so that no version is judged by its number.

A hook can go in two ways. If it is renamed, an import or a call fails. If vLLM only stops using it, nothing fails, and
a grammar binds in the wrong place. So the modules that must use a hook are searched for its name.
"""

import inspect
from collections.abc import Iterator
from functools import cache
from importlib import import_module

_CHAT, _RESPONSES = "vllm.entrypoints.openai.chat_completion", "vllm.entrypoints.openai.responses"
_USES = {
    "vllm.renderers.online_renderer": ("set_prompt_token_ids", "always_adjust_request", "adjust_request"),
    f"{_CHAT}.protocol": ("_grammar_from_parser",),
    f"{_CHAT}.serving": ("ParserManager.get_parser", "set_prompt_token_ids", "reasoning_parser_kwargs"),
    f"{_RESPONSES}.protocol": ("_grammar_from_parser",),
    f"{_RESPONSES}.serving": ("ParserManager.get_parser", "set_prompt_token_ids", "reasoning_parser_kwargs"),
    "vllm.v1.structured_output": ("is_reasoning_end_streaming", "reasoning_parser_kwargs"),
}
_NOT_IN_EVERY_VERSION = ("find_reasoning_end",)


@cache
def missing_hooks() -> list[str]:
    """Each in words that can follow "vLLM lacks"."""
    try:
        return [*_unused(), *_changed()]
    except (ImportError, AttributeError, OSError) as error:
        return [f"something that it imports ({error})"]


def _unused() -> Iterator[str]:
    for module, hooks in _USES.items():
        source = inspect.getsource(import_module(module))
        yield from (f"{hook} in {module}" for hook in hooks if hook not in source)


def _changed() -> Iterator[str]:
    """Whether our classes still fit their bases: vLLM may pass a method all that its own version of it takes."""
    from pipeline.vllm.parser import UnbraidParser
    from pipeline.vllm.plugin import ReasoningHalf

    for ours in (UnbraidParser, ReasoningHalf):
        base = ours.__bases__[-1]
        for name, method in vars(ours).items():
            if inspect.isfunction(method) and not name.startswith("_") and name not in _NOT_IN_EVERY_VERSION:
                theirs, takes = getattr(base, name, None), list(inspect.signature(method).parameters)
                if theirs is None or list(inspect.signature(theirs).parameters) != takes:
                    yield f"{base.__name__}.{name}({', '.join(takes[1:])})"
