"""The grammars that were last asked for. An agent sends the same tools with every turn."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock

from pipeline.grammar._errors import GrammarError


class Cache:
    """Holds at most so many characters of tools and grammars. Any thread may use it."""

    def __init__(self, most: int) -> None:
        self._most, self._size = most, 0
        self._kept: OrderedDict[tuple[str, Hashable], tuple[str, bool]] = OrderedDict()  # a grammar, or why not
        self._lock = Lock()

    def get(self, tools: str, options: Hashable, build: Callable[[], str]) -> str:
        """What `build` returns or raises for these. It runs outside the lock, so that a slow one holds up no other."""
        key = tools, options
        with self._lock:
            if kept := self._kept.get(key):
                self._kept.move_to_end(key)
        if kept is None:
            try:
                kept = build(), True
            except GrammarError as error:
                kept = str(error), False
            self._keep(key, kept)
        text, is_grammar = kept
        if not is_grammar:
            raise GrammarError(text)
        return text

    def _keep(self, key: tuple[str, Hashable], kept: tuple[str, bool]) -> None:
        with self._lock:
            if key not in self._kept:
                self._kept[key] = kept
                self._size += _cost(key[0], kept[0])
            while self._size > self._most:
                (tools, _), (text, _) = self._kept.popitem(last=False)
                self._size -= _cost(tools, text)


def _cost(tools: str, text: str) -> int:
    return len(tools) + len(text) + 4096  # the last is for the options, and bounds the number of small entries
