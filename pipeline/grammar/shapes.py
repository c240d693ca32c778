"""A JSON Schema, reduced to the shapes that a value may have. What is not understood here is not enforced."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from attrs import frozen

from pipeline.grammar.errors import GrammarError
from stages.values.schema import listed, pointed_at, type_names

# A value must satisfy all of these schemas. With none, it may be anything.
Schemas: TypeAlias = tuple[Any, ...]
_Flat: TypeAlias = tuple[Mapping[str, Any], ...]  # the same, with references and branches already followed

KINDS = ("string", "number", "integer", "boolean", "null", "array", "object")
_MOST_BRANCHES = 1024  # `allOf` over `anyOf` multiplies them
_MOST_VISITS = 50_000  # a short schema can unfold to any size
_MOST_COUNTED_ITEMS = 64  # engines unroll a counted repetition


@frozen
class Scalar:
    kind: str


@frozen
class Constant:
    value: str | int | float | bool | None


@frozen
class Array:
    first: tuple[Schemas, ...]
    rest: Schemas
    least: int
    most: int | None


@frozen
class Object:
    members: Mapping[str, Schemas]
    required: frozenset[str]
    others: Schemas  # for keys that are not declared; empty if the schema does not speak of them


Shape: TypeAlias = Scalar | Constant | Array | Object


def identity(schemas: Schemas) -> frozenset[int]:
    return frozenset(id(schema) for schema in schemas if schema is not True and schema != {})


class Shapes:
    """The shapes within one tool's `parameters`."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._known: dict[frozenset[int], tuple[list[Shape], Schemas]] = {}  # with the schemas, to keep their ids
        self._possible: set[frozenset[int]] = set()
        self._visits = 0

    def of(self, schemas: Schemas) -> list[Shape]:
        """The shapes that some finite value has."""
        shapes = self._all(schemas)
        while True:  # a pass tries each schema once, and what it finds may help those that it tried too early
            known, tried = len(self._possible), set[frozenset[int]]()
            possible = [shape for shape in shapes if self._can_be(shape, tried)]
            if len(possible) == len(shapes) or len(self._possible) == known:
                return possible

    def _can_be(self, shape: Shape, tried: set[frozenset[int]]) -> bool:
        if isinstance(shape, Object):
            return all(self._has_value(shape.members[key], tried) for key in shape.required)
        if isinstance(shape, Array):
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

    def _all(self, schemas: Schemas) -> list[Shape]:
        key = identity(schemas)
        if key not in self._known:
            self._known[key] = [shape for flat in self._every(schemas, ()) for shape in _shapes(flat)], schemas
        return self._known[key][0]

    def _every(self, schemas: Schemas, inside: tuple[int, ...]) -> list[_Flat]:
        flats: list[_Flat] = [()]
        for schema in schemas:
            flats = _product(flats, self._branches(schema, inside))
        return flats

    def _branches(self, schema: Any, inside: tuple[int, ...]) -> list[_Flat]:
        if schema is False or id(schema) in inside:  # a schema that is its own branch adds nothing by it
            return []
        if not isinstance(schema, Mapping):
            return [()]
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise GrammarError(f"its references and branches unfold to more than {_MOST_VISITS} schemas")
        inside = (*inside, id(schema))
        referent = [self._referent(schema["$ref"])] if "$ref" in schema else []
        flats = _product([(schema,)], self._every((*referent, *listed(schema.get("allOf"))), inside))
        for word in ("anyOf", "oneOf"):
            if branches := listed(schema.get(word)):
                flats = _product(flats, [flat for branch in branches for flat in self._branches(branch, inside)])
        return [*flats, ({"type": "null"},)] if schema.get("nullable") is True else flats

    def _referent(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            raise GrammarError(f"$ref {reference!r} is not a pointer into the tool's own schema, such as '#/$defs/a'")
        try:
            return pointed_at(self._root, reference)
        except LookupError:
            raise GrammarError(f"$ref {reference!r} points at nothing") from None


def _product(left: list[_Flat], right: list[_Flat]) -> list[_Flat]:
    if len(left) * len(right) > _MOST_BRANCHES:
        raise GrammarError(f"a schema has more than {_MOST_BRANCHES} combinations of branches")
    return [tuple({id(schema): schema for schema in a + b}.values()) for a in left for b in right]


def _shapes(flat: _Flat) -> Iterator[Shape]:
    kinds = set(KINDS).intersection(*map(_kinds, flat))
    lists = [[schema["const"]] for schema in flat if "const" in schema]
    lists += [schema["enum"] for schema in flat if isinstance(schema.get("enum"), (list, tuple))]
    if lists:
        for value in lists[0]:
            if kind_of(value) in kinds and all(any(_same(value, other) for other in each) for each in lists[1:]):
                yield _constant(value)
        return
    for kind in KINDS:
        if kind in kinds and not (kind == "integer" and "number" in kinds):
            yield _array(flat) if kind == "array" else _object(flat) if kind == "object" else Scalar(kind)


def _kinds(schema: Mapping[str, Any]) -> set[str]:
    kinds = set(type_names(schema))
    if not kinds:  # as the parser reads it
        return {"object"} if "properties" in schema else {"array"} if "items" in schema else set(KINDS)
    return set(KINDS) if not kinds.issubset(KINDS) else kinds | {"integer"} if "number" in kinds else kinds


def kind_of(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return "null" if value is None else "boolean"
    if isinstance(value, (int, float)):
        return "integer" if isinstance(value, int) or value.is_integer() else "number"
    if isinstance(value, (str, list, tuple, Mapping)):
        return "string" if isinstance(value, str) else "object" if isinstance(value, Mapping) else "array"
    raise GrammarError(f"the constant {value!r} is not JSON")


def _same(a: Any, b: Any) -> bool:
    return bool(a == b) and kind_of(a) == kind_of(b)


def _constant(value: Any) -> Shape:
    if isinstance(value, Mapping):
        return Object({key: ({"const": item},) for key, item in value.items()}, frozenset(value), (False,))
    if isinstance(value, (list, tuple)):
        return Array(tuple(({"const": item},) for item in value), (False,), len(value), len(value))
    return Constant(value)


def _array(flat: _Flat) -> Array:
    parts = []
    for schema in flat:
        items = schema.get("items", True)
        is_tuple = isinstance(items, (list, tuple))  # the spelling before `prefixItems`
        rest = schema.get("additionalItems", True) if is_tuple else items
        parts.append((listed(items if is_tuple else schema.get("prefixItems")), rest))
    size = max((len(first) for first, _ in parts), default=0)
    first = tuple(tuple(each[i] if i < len(each) else rest for each, rest in parts) for i in range(size))
    least, most = ([s[word] for s in flat if type(s.get(word)) is int] for word in ("minItems", "maxItems"))
    return Array(
        first,
        tuple(rest for _, rest in parts),
        min(max([0, *least]), _MOST_COUNTED_ITEMS),
        min((count for count in most if count <= _MOST_COUNTED_ITEMS), default=None),
    )


def _object(flat: _Flat) -> Object:
    parts = [
        (
            properties if isinstance(properties := schema.get("properties"), Mapping) else {},
            # Which keys a pattern covers is not worked out, so neither is which ones are additional.
            [True if schema.get("patternProperties") else schema.get("additionalProperties")],
        )
        for schema in flat
    ]
    required = [key for schema in flat for key in listed(schema.get("required")) if isinstance(key, str)]
    keys = dict.fromkeys([*(key for properties, _ in parts for key in properties), *required])
    members = {
        key: tuple(each for own, others in parts for each in ([own[key]] if key in own else others) if each is not None)
        for key in keys
    }
    return Object(members, frozenset(required), tuple(s for _, others in parts for s in others if s is not None))
