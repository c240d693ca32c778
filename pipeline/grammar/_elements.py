"""Values as nested elements, as MiniMax M3 writes them. Each § stands for the dialect's prefix.

    §<ports>§<item>80§</item>§<item>443§</item>§</ports>

A value ends with `§</`, and the rest of its closing tag follows. So one rule serves a value under any key.
"""

from pipeline.grammar._layout import TagLayout
from pipeline.grammar._order import Orders
from pipeline.grammar._raw import RawValues
from pipeline.grammar._rules import Segment
from pipeline.grammar._shapes import Schemas, Shapes, ValueShape
from pipeline.grammar._speller import Speller
from pipeline.grammar._values import Lexemes, Values, bare_key
from stages.dialects import Elements
from stages.dialects.templates import escaped
from stages.values.schema import Schema


class ElementLexemes(Lexemes):
    def __init__(self, speller: Speller, orders: Orders, body: Elements) -> None:
        super().__init__(speller, orders, [body.prefix])
        self._body = body
        self.leaves = RawValues(self, TagLayout(key="", closer=escaped(body.prefix + "</"), reserved=(body.prefix,)))

    def opening(self, mark: str) -> str:
        return ""

    def closing(self, bracket: str) -> str:
        return self.rules.closing(self.speller.phrase(self.leaves.tags.closer))

    def member(self, name: str, value: str) -> str:
        return self._element(bare_key(name), value)

    def free_member(self, value: str, is_argument: bool) -> str:
        """No grammar can make the closing tag repeat a name that the model chose."""
        return self._element(self.word, value)

    def item(self, value: str) -> str:
        return self._element(self._body.item, value)

    def _element(self, name: Segment, value: str) -> str:
        return f"{self.rules.key(self._body.prefix + '<', name, '>')} {value} {self.rules.phrase(name, '>')}"


class ElementValues(Values):
    def __init__(self, lexemes: ElementLexemes, shapes: Shapes, root: Schema) -> None:
        super().__init__(lexemes, shapes)
        self._leaves, self._root = lexemes.leaves, root

    def scalars(self, shapes: list[ValueShape], schemas: Schemas) -> str | None:
        options = self._leaves.options(self, shapes, Schema({"allOf": schemas}, self._root).own_types)
        return self.rules.rule("leaf", *options) if options else None
