"""The keyword arguments that every runner takes. `Options` checks them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from attrs import field, frozen
from attrs.validators import gt, instance_of

from stages.dialects import Dialect
from stages.tools import Tool, ToolChoice

Start: TypeAlias = Literal["reasoning", "content", "unknown"]


@frozen(kw_only=True)
class Limits:
    """Past either, a stream fails with `LimitError`."""

    # Characters held or in one call. Far more than any model writes in a turn, and little for a server to lose.
    held: int = field(default=16 * 2**20, validator=[instance_of(int), gt(0)])
    # Levels of nesting in one argument. JSON readers that recurse give out not far beyond this.
    depth: int = field(default=200, validator=[instance_of(int), gt(0)])


class OptionArguments(TypedDict, total=False):
    tools: Sequence[Tool] | None
    tool_choice: ToolChoice
    dialect: str | Dialect
    start: Start | None
    prompt: str | None
    arguments: Literal["whole", "live"]
    stranded: Literal["keep", "run"]
    limits: Limits
    ids: Callable[[], str] | None
    marker_tokens: frozenset[str]
    quotable: Sequence[str]
    settings: Mapping[str, Any]
