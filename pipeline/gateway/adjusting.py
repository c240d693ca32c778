"""Changes a request that the server has refused for a setting that the reply can do without.

Agents send the same effort and token limit to every model, and resend an image in every later turn. Servers word their
refusals as they like, so each is known by the words that it must contain.
"""

import re
from typing import Any

from msgspec.structs import replace

from pipeline.gateway.failure import Failure
from pipeline.gateway.repairs import folded, repaired, with_mistral_ids, without_images
from pipeline.serving.request import EFFORTS, Request

_LONGEST_MESSAGE = 4096  # characters that are searched: a refusal may repeat the whole request
_EFFORT = re.compile(r"effort|reasoning value|think value|support thinking", re.IGNORECASE)
_LIMIT = re.compile(r"max_(?:new_|completion_|output_)?tokens|output tokens|(?:in|for) the completion", re.IGNORECASE)
_SWITCH = re.compile("chat_template_kwargs|enable_thinking")
_BUDGET = re.compile("thinking_(?:token_)?budget|custom_params")
_NO_IMAGES = re.compile(
    r"image.{0,40}not supported|not (?:a |support )?multi-?modal|not support (?:image|vision)|at most 0 image"
    "|required for image",
    re.IGNORECASE,
)
_MUST_ALTERNATE = re.compile("roles must alternate|role 'user' after role 'tool'", re.IGNORECASE)
_SHORT_IDS = re.compile(r"call ids?\b.{0,120}length (?:of )?9", re.IGNORECASE)


class Adjuster:
    """One for each request. No change can be made twice, so they come to an end."""

    def __init__(self) -> None:
        self._refused_efforts: set[str] = set()

    def adjusted(self, request: Request, failure: Failure) -> Request | None:
        """None if no change would help."""
        message, fields = failure.message[:_LONGEST_MESSAGE], request.fields
        if not failure.is_refusal:
            return None
        if request.thinking_budget is not None and _BUDGET.search(message):
            return _noted(request, "dropped_budget", thinking_budget=None)
        if request.effort is not None and _EFFORT.search(message):
            return _noted(request, "changed_effort", effort=self._nearest(request.effort, message))
        if request.thinking is not None and _SWITCH.search(message):
            return _noted(request, "dropped_thinking_switch", thinking=None)
        limit = request.max_tokens or fields.get("max_completion_tokens")
        if isinstance(limit, int) and limit > 0 and _LIMIT.search(message):  # the server's own limit is the lower
            fields = {name: value for name, value in fields.items() if name != "max_completion_tokens"}
            if request.max_tokens and "'max_completion_tokens' instead" in message:
                fields["max_completion_tokens"] = limit
            return _noted(request, "changed_limit", max_tokens=None, fields=fields)
        if request.tools and _NO_IMAGES.search(message):
            changed = _noted(request, "dropped_image", messages=without_images(request.messages))
        elif _MUST_ALTERNATE.search(message):
            changed = replace(request, messages=folded(repaired(request.messages), "refuses"))
        elif _SHORT_IDS.search(message):
            changed = replace(request, messages=with_mistral_ids(request.messages))
        else:
            return None
        return changed if changed.messages != request.messages else None

    def _nearest(self, effort: str, message: str) -> str | None:
        """Of the efforts that the refusal names, the nearest, and of two the lower. Thinking is never switched off."""
        self._refused_efforts.add(effort)
        named = set(re.findall("[a-z_]+", message)) - self._refused_efforts
        wanted = EFFORTS.index(effort if effort in EFFORTS else "medium")
        allowed = [each for each in EFFORTS[1:] if each in named]
        return min(allowed, key=lambda each: abs(EFFORTS.index(each) - wanted), default=None)


def _noted(request: Request, note: str, **changes: Any) -> Request:
    return replace(request, notes=(*request.notes, note), **changes)
