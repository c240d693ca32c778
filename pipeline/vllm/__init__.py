"""The vLLM plugin: `--reasoning-parser unbraid --tool-call-parser unbraid --enable-auto-tool-choice`.

Every version of vLLM calls `register` in each of its processes, whatever its flags, and stops if that raises. So this
module only tells vLLM where to find the name "unbraid". The rest of the package is private, and is imported when a flag
asks for that name.
"""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

_NAME = "unbraid"
_TESTED = "0.33"  # 0.32 chooses a grammar before it shows a parser the prompt
_PLUGIN = "pipeline.vllm.plugin"


@cache
def register() -> None:
    """Make the name "unbraid" known to vLLM. A second call changes nothing."""
    try:
        from vllm import __version__ as version
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        is_tested = version.startswith(f"{_TESTED}.")
        for manager, name in ((ReasoningParserManager, "ReasoningHalf"), (ToolParserManager, "ToolHalf")):
            manager.register_lazy_module(_NAME, *((_PLUGIN, name) if is_tested else (__name__, "Untested")))
        if is_tested:
            from vllm.parser.parser_manager import ParserManager

            ParserManager.get_parser = staticmethod(_unifying(ParserManager.get_parser))
    except Exception as error:
        logging.getLogger("vllm.unbraid").warning(
            "the unbraid parsers are not available (%r). They need vLLM %s; for others use `unbraid serve`",
            *(error, _TESTED),
        )


def __getattr__(name: str) -> Any:
    """vLLM looks up `Untested` at start-up. It would report any `Exception` as a parser that is not registered."""
    if name != "Untested":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vllm import __version__ as version

    raise SystemExit(
        f"unbraid's plugin was tested with vLLM {_TESTED}, and this is vLLM {version}. Install vLLM {_TESTED}, or "
        "leave out the unbraid flags and put the gateway in front: unbraid serve --upstream http://127.0.0.1:8000/v1"
    )


def _unifying(get_parser: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM's function, changed only where it has joined one of our halves. `plugin` says why."""

    @wraps(get_parser)
    def get_unified_parser(*args: Any, **kwargs: Any) -> Any:
        joined = get_parser(*args, **kwargs)
        for half in ("reasoning_parser_cls", "tool_parser_cls"):
            if unify := getattr(getattr(joined, half, None), "unbraid_unify", None):
                return unify(joined)
        return joined

    return get_unified_parser
