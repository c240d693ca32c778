"""A client's stop strings, looked for in the answer alone. A server would also match them in reasoning and calls."""

from bisect import bisect_left


class StopStrings:
    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops, self._longest = sorted(stops), max(map(len, stops))
        self._held = ""
        self.matched: str | None = None

    def feed(self, text: str) -> str:
        """The text that can no longer be part of a stop string. The one that is complete first is `matched`."""
        text = self._held + text
        hits = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if hits:
            _, at, self.matched = min(hits)
            self._held = ""
            return text[:at]
        # What is released is never looked at again, so each character costs one search.
        at = max(0, len(text) - self._longest + 1)
        while not self._begins_one(text[at:]):
            at += 1
        self._held = text[at:]
        return text[:at]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

    def _begins_one(self, text: str) -> bool:
        at = bisect_left(self._stops, text)
        return at < len(self._stops) and self._stops[at].startswith(text)
