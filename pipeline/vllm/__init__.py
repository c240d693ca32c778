"""The vLLM plugin: `--reasoning-parser unbraid --tool-call-parser unbraid --enable-auto-tool-choice`.

Every version of vLLM calls `register` in each of its processes, whatever its flags, and stops if that raises. So this
module only tells vLLM where to find the name "unbraid". The rest of the package is private, and is imported when a flag
asks for that name. Then `hooks` says whether this vLLM will do, whatever its number.
"""

import logging
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any

_NAME = "unbraid"
_HALVES = ("ReasoningHalf", "ToolHalf")
_TESTED = "0.33 to 0.36"


@cache
def register() -> bool:
    """Make the name "unbraid" known to vLLM, and say whether all went well. A second call changes nothing."""
    try:
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        for manager, half in zip((ReasoningParserManager, ToolParserManager), _HALVES, strict=True):
            manager.register_lazy_module(_NAME, __name__, half)
        from vllm.parser.parser_manager import ParserManager
        from vllm.v1.structured_output import StructuredOutputManager

        ParserManager.get_parser = staticmethod(_unifying(ParserManager.get_parser))
        StructuredOutputManager.__init__ = _preparing(StructuredOutputManager.__init__)
    except Exception as error:
        logging.getLogger("vllm.unbraid").warning(
            "the unbraid parsers are not available (%r). They are tested with vLLM %s; for others use `unbraid serve`",
            *(error, _TESTED),
        )
        return False
    return True


def __getattr__(name: str) -> Any:
    """vLLM looks up a half at start-up. It would report any `Exception` as a parser that is not registered."""
    if name not in _HALVES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vllm import __version__ as version

    from pipeline.vllm.hooks import missing_hooks

    if missing := missing_hooks() if register() else ["ParserManager.get_parser"]:
        raise SystemExit(
            f"unbraid's plugin cannot run in vLLM {version}, which lacks {'; '.join(missing)}. Install vLLM {_TESTED}, "
            "or leave out the unbraid flags and put the gateway in front: "
            "unbraid serve --upstream http://127.0.0.1:8000/v1"
        )
    return getattr(import_module("pipeline.vllm.plugin"), name)


def _unifying(get_parser: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM's function, changed only where it has joined one of our halves. `plugin` says why."""

    @wraps(get_parser)
    def get_unified_parser(*args: Any, **kwargs: Any) -> Any:
        joined = get_parser(*args, **kwargs)
        for name in ("reasoning_parser_cls", "tool_parser_cls"):
            half: Any = getattr(joined, name, None)
            if hasattr(half, "unbraid_unify"):
                _prepare(half, kwargs.get("tokenizer"))
                return half.unbraid_unify(joined)
        return joined

    return get_unified_parser


def _preparing(init: Callable[..., None]) -> Callable[..., None]:
    """The engine's process makes its first reasoning parser for a request, in the loop that runs the model."""

    @wraps(init)
    def init_and_prepare(manager: Any, *args: Any, **kwargs: Any) -> None:
        init(manager, *args, **kwargs)
        _prepare(getattr(manager, "reasoner_cls", None), getattr(manager, "tokenizer", None))

    return init_and_prepare


def _prepare(half: Any, tokenizer: Any) -> None:
    if hasattr(half, "unbraid_prepare") and tokenizer is not None:
        half.unbraid_prepare(tokenizer)
