"""Every dialect's grammar: it allows what the family writes, and the parser reads back what it allows."""

import itertools

import pytest

from pipeline import grammar
from stages.dialects import DIALECTS
from tests.pipeline.grammar import walks
from tests.pipeline.grammar.engine import NOTATIONS, acceptor, tool
from tests.rendering import STYLES

TOOLS = [tool("tide", ["port"], port={"type": "string"}, days={"type": "integer"}, at={"type": "array"}), tool("ping")]
ARGUMENTS = {"port": "Oban <b>\n", "days": 2, "at": [1, 2.5]}
PYTHON = {"llama-python", "llama-4", "lfm2", "olmo3"}
# No prompt shows that a model will write one of these, so the grammar asks for its family's usual form.
UNSHOWN = {"bare-json", "bare-json-list", "bracket-bare", "invoke-bare", "deepseek-doubled-bars", "longcat-tagged"}
UNSHOWN |= {"gigachat-3", "intern-s1", "granite-3.1", "beam", "functiongemma-quoted", "harmony-stripped", "functionary"}


@pytest.mark.parametrize("name", walks.GENERATIONS)
def test_the_parser_reads_back_a_walk(name):
    for seed, notation in enumerate(NOTATIONS):
        assert walks.run(name, seed, walks.Guidance, notation, count=1)


@pytest.mark.parametrize("name", sorted(STYLES.keys() - PYTHON - UNSHOWN))
def test_some_generation_allows_what_the_family_writes_in_every_order(name):
    style = STYLES[name]
    second = [] if name == "harmony" else [("ping", {})]  # its call ends with a stop token
    turns = [style.calls([("tide", dict(order)), *second]) for order in itertools.permutations(ARGUMENTS.items())]
    generations = [dialect for dialect in walks.GENERATIONS.values() if dialect.name == style.dialect]
    for notation in NOTATIONS:
        allowing = (acceptor(notation(TOOLS, dialect=dialect, start="content")) for dialect in generations)
        accepts = next(accepts for accepts in allowing if accepts(turns[0]))
        assert all(map(accepts, turns))
        assert not accepts(style.calls([("tide", {"days": 2})]))


@pytest.mark.parametrize("name", sorted(DIALECTS.keys() - walks.GENERATIONS.keys()))
def test_a_dialect_with_no_grammar_says_why(name):
    with pytest.raises(grammar.GrammarError, match=f"no grammar for dialect '{name}': its arguments are neither"):
        grammar.gbnf(TOOLS, dialect=name)
