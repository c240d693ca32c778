"""The GBNF under xgrammar, which has no lexer, and so allows all that the text of a grammar says."""

import itertools

import pytest

from pipeline import grammar
from pipeline.learning import dialect_for_template
from stages.dialects import DIALECTS
from tests.learning.invented import WHOLE
from tests.pipeline.grammar import walks
from tests.pipeline.grammar.engine import WRITERS, tool

pytestmark = pytest.mark.vllm


class Xgrammar:
    def __init__(self, text, vocabulary):
        import xgrammar

        self.end = vocabulary.end
        tokens = xgrammar.TokenizerInfo([*vocabulary.tokens, b"<end>"], stop_token_ids=[self.end])
        self.state = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(tokens, max_threads=1).compile_grammar(text))
        self.mask = xgrammar.allocate_token_bitmask(1, self.end + 1)

    def reset(self):
        self.state.reset()

    def allowed(self):
        self.state.fill_next_token_bitmask(self.mask)
        words = self.mask[0].tolist()
        return [token for token in range(self.end + 1) if words[token // 32] >> token % 32 & 1]

    def take(self, token):
        assert self.state.accept_token(token)

    def accepts(self, output):
        self.reset()
        return self.state.accept_string(output) and self.state.accept_token(self.end)


@pytest.mark.parametrize("name", walks.GENERATIONS)
@pytest.mark.parametrize(
    ("engine", "notation"), [(Xgrammar, grammar.gbnf), (walks.Guidance, grammar.gbnf), (walks.Guidance, grammar.lark)]
)
def test_the_parser_reads_back_many_walks(name, engine, notation):
    assert [call for seed in range(10) for call in walks.run(name, seed, engine, notation, count=3)]


@pytest.mark.parametrize("name", ["heron", "juniper", "ochre", "tundra"])
@pytest.mark.parametrize(("engine", "notation"), [(Xgrammar, grammar.gbnf), (walks.Guidance, grammar.lark)])
def test_the_parser_reads_back_the_walks_of_a_learnt_dialect(name, engine, notation):
    dialect = dialect_for_template(WHOLE[name])
    assert [call for seed in range(10) for call in walks.run(name, seed, engine, notation, 3, dialect=dialect)]


@pytest.mark.parametrize("dialect", WRITERS)
def test_each_key_comes_at_most_once_and_the_required_ones_come(dialect):
    tools = [tool(required="ab", **{key: {"type": "integer"} for key in "abcd"})]
    engine = Xgrammar(grammar.gbnf(tools, dialect=dialect, start="content"), walks.Vocabulary(DIALECTS[dialect]))
    for keys in (keys for size in range(6) for keys in itertools.product("abcd", repeat=size)):
        is_valid = len(set(keys)) == len(keys) and {"a", "b"} <= set(keys)
        assert engine.accepts(WRITERS[dialect]("f", [(key, 1) for key in keys])) == is_valid, keys


@pytest.mark.parametrize("thought", ["", '"', 'Say "hi"', "<b>", "It ends at `</think>`, or so.", "a '</think>'"])
def test_under_auto_a_quoted_closer_does_not_end_reasoning(thought):
    text = grammar.gbnf([tool(required="a", a={"type": "integer"})], "auto", "hermes", "content")
    engine, write = Xgrammar(text, walks.Vocabulary(DIALECTS["hermes"])), WRITERS["hermes"]
    assert engine.accepts(f"<think>{thought}</think>{write('f', {'a': 1})}")
    assert engine.accepts(f"<think>{thought}</think>`Hi`")
    assert not engine.accepts(f"<think>{thought}</think>{write('f', {})}")
    assert not engine.accepts(f"<think>{thought}")
