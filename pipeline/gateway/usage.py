"""The tokens that one reply has used, over all of its attempts."""

from typing import Any

from pipeline.gateway.upstream.generic import Server
from pipeline.serving.request import Request
from pipeline.serving.serial import Json


class Usage:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._earlier: Json | None = None
        self._latest: Json | None = None
        self.is_running = False  # the server counts as it goes, so hanging up loses nothing

    @property
    def total(self) -> Json | None:
        total: Json | None = _sum(self._earlier, self._latest)
        return total

    @property
    def written(self) -> int:
        """By the model in this attempt, if it had one choice."""
        return self._count("completion_tokens") if self._request.choices == 1 else 0

    @property
    def read(self) -> int:
        """The tokens of this attempt's prompt."""
        return self._count("prompt_tokens")

    def _count(self, name: str) -> int:
        count = self._latest.get(name) if self._latest else 0
        return count if isinstance(count, int) else 0

    def next_attempt(self) -> None:
        self._earlier, self._latest, self.is_running = self.total, None, False

    def take(self, fields: Json, has_choices: bool, server: Server) -> None:
        """Read a chunk's top-level fields, and take out of them the counts that only the gateway asked for."""
        request = self._request
        wanted = has_choices and request.stream_options.get("continuous_usage_stats")
        if usage := fields.get("usage") if wanted else fields.pop("usage", None):
            if server.counts == "timings" and self._latest and request.choices > 1:
                written = usage["completion_tokens"] + self._latest["completion_tokens"]
                usage |= {"completion_tokens": written, "total_tokens": usage["prompt_tokens"] + written}
            self._latest, self.is_running = dict(usage), has_choices and request.choices == 1
        elif server.counts == "timings" and request.stops and request.choices == 1 and has_choices:
            timings = fields.get("timings") if request.fields.get("timings_per_token") else fields.pop("timings", None)
            if timings:
                self._latest, self.is_running = _of_timings(timings), True


def _of_timings(timings: Json) -> Json:
    cached, written = timings.get("cache_n", 0), timings.get("predicted_n", 0)
    read = cached + timings.get("prompt_n", 0)
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


def _sum(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return {name: _sum(first.get(name), second.get(name)) for name in first | second}
    if isinstance(first, (int, float)) and isinstance(second, (int, float)):
        return first + second
    return first if second is None else second
