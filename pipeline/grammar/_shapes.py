"""A JSON Schema, reduced to the shapes that a value may have. What is not understood here is not enforced."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from attrs import frozen

from pipeline.grammar._errors import GrammarError
from stages.values.alternatives import (
    KINDS,
    Alternative,
    Walker,
    constants_in,
    items_of,
    kinds_in,
    others_of,
    properties_of,
    required_in,
)

# A value must satisfy all of these schemas. With none, it may be anything.
Schemas: TypeAlias = tuple[Any, ...]

_MOST_COUNTED_ITEMS = 64  # engines unroll a counted repetition


@frozen
class Scalar:
    kind: str


@frozen
class Constant:
    value: str | int | float | bool | None


@frozen
class ArrayShape:
    first: tuple[Schemas, ...]
    rest: Schemas
    least: int
    most: int | None


@frozen
class ObjectShape:
    members: Mapping[str, Schemas]
    required: frozenset[str]
    others: Schemas  # for keys that are not declared; empty if the schema does not speak of them

    @property
    def takes_any_argument(self) -> bool:
        """Whether a tool's arguments are the model's to name. One that declares nothing at all takes none."""
        return not self.members and bool(self.others)


ValueShape: TypeAlias = Scalar | Constant | ArrayShape | ObjectShape


def identity(schemas: Schemas) -> frozenset[int]:
    return frozenset(id(schema) for schema in schemas if schema is not True and schema != {})


class Shapes:
    """The shapes within one tool's `parameters`."""

    def __init__(self, root: Any) -> None:
        self._walker = Walker(root)
        self._known: dict[frozenset[int], tuple[list[ValueShape], Schemas]] = {}  # with the schemas, to keep their ids
        self._possible: set[frozenset[int]] = set()

    def of(self, schemas: Schemas) -> list[ValueShape]:
        """The shapes that some finite value has."""
        shapes = self._all(schemas)
        while True:  # a pass tries each schema once, and what it finds may help those that it tried too early
            known, tried = len(self._possible), set[frozenset[int]]()
            possible = [shape for shape in shapes if self._can_be(shape, tried)]
            if len(possible) == len(shapes) or len(self._possible) == known:
                return possible

    def _can_be(self, shape: ValueShape, tried: set[frozenset[int]]) -> bool:
        if isinstance(shape, ObjectShape):
            return all(self._has_value(shape.members[key], tried) for key in shape.required)
        if isinstance(shape, ArrayShape):
            needed = (*shape.first, shape.rest)[: shape.least]
            fits = shape.most is None or shape.least <= shape.most
            return fits and all(self._has_value(schemas, tried) for schemas in needed)
        return True

    def _has_value(self, schemas: Schemas, tried: set[frozenset[int]]) -> bool:
        key = identity(schemas)
        if key not in self._possible and key not in tried:
            tried.add(key)
            if any(self._can_be(shape, tried) for shape in self._all(schemas)):
                self._possible.add(key)
        return key in self._possible

    def _all(self, schemas: Schemas) -> list[ValueShape]:
        key = identity(schemas)
        if key not in self._known:
            alternatives = self._walker.alternatives(schemas)
            if self._walker.problem:
                raise GrammarError(self._walker.problem)
            self._known[key] = [shape for each in alternatives for shape in _shapes(each)], schemas
        return self._known[key][0]


def _shapes(alternative: Alternative) -> Iterator[ValueShape]:
    kinds = kinds_in(alternative)
    if (constants := constants_in(alternative, kinds)) is not None:
        yield from map(_constant, constants)
        return
    for kind in KINDS:
        if kind in kinds and not (kind == "integer" and "number" in kinds):
            yield _array(alternative) if kind == "array" else _object(alternative) if kind == "object" else Scalar(kind)


def _constant(value: Any) -> ValueShape:
    if isinstance(value, Mapping):
        return ObjectShape({key: ({"const": item},) for key, item in value.items()}, frozenset(value), (False,))
    if isinstance(value, (list, tuple)):
        return ArrayShape(tuple(({"const": item},) for item in value), (False,), len(value), len(value))
    return Constant(value)


def _array(alternative: Alternative) -> ArrayShape:
    parts = list(map(items_of, alternative))
    size = max((len(first) for first, _ in parts), default=0)
    first = tuple(tuple(each[i] if i < len(each) else rest for each, rest in parts) for i in range(size))
    least, most = ([s[word] for s in alternative if type(s.get(word)) is int] for word in ("minItems", "maxItems"))
    return ArrayShape(
        first,
        tuple(rest for _, rest in parts),
        min(max([0, *least]), _MOST_COUNTED_ITEMS),
        min((count for count in most if count <= _MOST_COUNTED_ITEMS), default=None),
    )


def _object(alternative: Alternative) -> ObjectShape:
    parts, required = [(properties_of(schema), others_of(schema)) for schema in alternative], required_in(alternative)
    keys = dict.fromkeys([*(key for own, _ in parts for key in own), *required])
    members = {key: tuple(each for own, other in parts if (each := own.get(key, other)) is not None) for key in keys}
    return ObjectShape(members, frozenset(required), tuple(other for _, other in parts if other is not None))
