"""Renders a chat template as transformers does, and stops one that loops or grows without end.

Jinja's sandbox keeps a template away from Python's objects, but lets it take any time and memory. So all that repeats
or builds goes through a `Meter`. What one operation could blow up, such as `"a" * 10**9`, is refused before it runs.
This all happens in the caller's thread, so nothing is left running afterwards.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import wraps
from math import prod
from operator import length_hint
from types import GeneratorType
from typing import Any, NoReturn

from pipeline.learning.errors import Refused, Runaway

try:
    from jinja2 import TemplateError, TemplateSyntaxError, nodes
    from jinja2.runtime import Context, Macro
    from jinja2.sandbox import SandboxedEnvironment
    from jinja2.utils import Namespace
    from jinja2.visitor import NodeTransformer
except ImportError as error:
    raise ImportError("learning a dialect needs Jinja: pip install 'unbraid[learn]'") from error

# Sizes are in characters. The largest real template, and the longest text that one renders here, have under 20,000.
LARGEST = 250_000  # the source, and any one value
_BUDGET = 20_000_000  # all that is built in all renderings
_STEP = 100  # what a turn of a loop or a call costs of that
_ITEM = 16  # the size of an item of a list, beside its own
_SECONDS = 1.0  # of this thread's processor time, for work that builds nothing

# These can give a result as large as the product of their operands, where a number counts as its value.
_MULTIPLYING = frozenset(
    {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "wordwrap", "batch", "slice", "round", "to_bytes"}
    | {"replace", "translate", "join", "tojson", "urlize"}
)
_FORMATTING = frozenset({"%", "format", "format_map"})  # and so can these, by the width of a field
_FIELD = re.compile(r"%(?:\(\w*\))?[-+ #0-9.*]*|\{[^}]{0,40}\}")
_CONTAINERS: Any = (list, tuple, dict, set, type({}.keys()), type({}.values()), type({}.items()))
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")  # transformers' mark of a model's own text


def _size(value: object) -> int:
    """About the length of the value as text. What it holds twice counts twice, and counting stops past the limit."""
    size, waiting = 0, [value]
    for each in waiting:
        if type(each) is str:
            size += len(each)
        elif isinstance(each, _CONTAINERS):
            size += _ITEM * len(each)
            if size > LARGEST:
                break
            waiting += [*each, *each.values()] if isinstance(each, dict) else each
        elif isinstance(each, (str, bytes)):
            size += len(each)
        elif isinstance(each, int):
            size += each.bit_length()
    return size


def _forecast(name: str, operands: tuple[Any, ...]) -> int:
    """How large the result of an operation could be, if that is far more than its operands."""
    if name == "**" and all(isinstance(each, int) for each in operands):
        return int(operands[0].bit_length() * operands[1])
    if name == "*" and not all(isinstance(each, (int, float)) for each in operands):
        return prod(each if isinstance(each, int) else _size(each) for each in operands)
    if name in _FORMATTING and isinstance(operands[0], str):
        fields = "".join(_FIELD.findall(operands[0]))
        numerals = re.findall(r"\d{1,12}", fields + (str(operands[1:]) if re.search(r"\*|:.?.?\{", fields) else ""))
        return (fields.count("%") + fields.count("{")) * max([_size(operands[1:]), *map(int, numerals)])
    if name == "replace" and len(texts := [each for each in operands if isinstance(each, str)]) == 3:
        return texts[0].count(texts[1]) * len(texts[2])
    if name in _MULTIPLYING:
        sizes = (abs(each) if isinstance(each, int) else _size(each) or length_hint(each) for each in operands)
        return prod(sorted(sizes)[-2:])
    return 0


class Meter:
    """Counts the work of all renderings of one template, and raises `Runaway` when it is too much."""

    def __init__(self) -> None:
        self._spent, self._deadline = 0, time.thread_time() + _SECONDS
        self._earliest = time.monotonic() + _SECONDS  # the thread's clock is slow to read, and cannot run out before

    def built(self, value: Any) -> Any:
        """Charges for a new value, and returns it."""
        if type(value) is str:
            size = len(value)
        elif isinstance(value, GeneratorType):  # a lazy filter: its work is done now, where it is counted
            return iter(self.built(list(self.looped(value))))
        else:
            size = _size(value)
        self._spent += _STEP + size
        if size > LARGEST:
            raise Runaway(f"it grows without end, and builds a value of over {LARGEST:,} characters")
        if self._spent > _BUDGET or (time.monotonic() > self._earliest and time.thread_time() > self._deadline):
            raise Runaway("it loops without end, or does far more work than a chat template needs")
        return value

    def looped(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.built("")
            yield item

    def joined(self, pieces: Iterable[Any]) -> str:
        return "".join(map(str, self.built(list(pieces))))

    def foresee(self, name: str, *operands: Any) -> None:
        """Charges for an operation's operands, and refuses it if its result could be far too large."""
        if _forecast(name, self.built(operands)) > _BUDGET // 10:
            raise Runaway(f"it grows without end: its `{name}` would build too large a value")

    def metered(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)  # this keeps the mark that asks Jinja for a context
        def run(*arguments: Any, **options: Any) -> Any:
            self.foresee(name, *arguments, *options.values())
            return self.built(function(*arguments, **options))

        return run


class _Metering(NodeTransformer):
    """Sends through the meter what Jinja has no hook for: loops, `~`, and literal lists and dicts."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **options: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = self._through("looped", node.iter)
        if isinstance(node, nodes.Concat):
            return self._through("joined", nodes.List(node.nodes, lineno=node.lineno, environment=node.environment))
        builds = isinstance(node, (nodes.List, nodes.Dict, nodes.Tuple))
        return self._through("built", node) if builds and getattr(node, "ctx", "load") == "load" else node

    def _through(self, name: str, node: nodes.Node) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno, environment=node.environment)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<Namespace>"  # not what it holds, which the meter cannot see


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, **more: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, default=list, **more)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


class _Jinja(SandboxedEnvironment):
    """With the settings of transformers. It also takes what llama.cpp does: `from_json`, and changing a list."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, meter: Meter) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"], optimized=False)
        self._meter, self.finalize = meter, meter.built
        self.concat = meter.joined  # type: ignore[method-assign]
        filters: dict[str, Any] = self.filters | {"tojson": _to_json, "from_json": json.loads}
        self.filters = {name: meter.metered(name, function) for name, function in filters.items()}
        self.filters |= {"built": meter.built, "looped": meter.looped, "joined": meter.joined}
        self.globals |= {"raise_exception": _raise, "strftime_now": datetime.now().strftime, "namespace": _Namespace}
        del self.globals["lipsum"]

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "+":
            self._meter.foresee(operator, left, right)
        return self._meter.built(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if isinstance(function, Macro):  # it may never return, so it pays now. Its result goes through `joined`.
            self._meter.built("")
            return context.call(function, *arguments, **options)
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps `str.format`
        given = [value for key, value in options.items() if not key.startswith("_")]
        self._meter.foresee(getattr(method, "__name__", ""), getattr(method, "__self__", ""), *arguments, *given)
        return self._meter.built(super().call(context, function, *arguments, **options))


class Template:
    """A compiled chat template. All of its renderings share one budget."""

    def __init__(self, source: str) -> None:
        if len(source) > LARGEST:
            raise Refused(f"it has {len(source):,} characters, and the limit is {LARGEST:,}")
        self.source, jinja = source, _Jinja(Meter())
        try:
            tree = jinja.parse(_GENERATION.sub(r"\1\2with", source.removeprefix("\ufeff")))
            self._compiled = jinja.from_string(_Metering().visit(tree))
        except TemplateSyntaxError as error:
            raise Refused(f"it is not valid Jinja: line {error.lineno}: {error.message}") from None
        except (RecursionError, SyntaxError, ValueError) as error:  # Python's own limits
            raise Refused(f"it cannot be compiled: {error}") from None

    def render(self, **variables: Any) -> str:
        """Raises `Refused` if the template will not take these variables."""
        try:
            return self._compiled.render(json.loads(json.dumps(variables)))  # a copy, which it may change
        except Runaway:
            raise
        except RecursionError:
            raise Runaway("it recurses without end") from None
        except OverflowError as error:  # the sandbox's own limit on `range`
            raise Runaway(f"it loops without end: {error}") from None
        except Exception as error:  # a template fails with every kind of error
            raise Refused(f"it fails with {str(error)[:200]!r}") from None
