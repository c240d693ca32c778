"""The grammar for a real prompt allows what its chat template writes. Run with `tests/formats/run-templates`."""

import pytest

import pipeline
from pipeline import grammar
from tests.formats.chat_templates import PATHS, turn
from tests.formats.test_templates import NOT_READ, REASONING, TEXT, TOOLS, TWO_TURNS, calls_for
from tests.pipeline.grammar.engine import NOTATIONS, acceptor

pytestmark = pytest.mark.templates


@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize("name", [name for name in PATHS if name not in NOT_READ])
def test_the_grammar_allows_the_turn_that_the_template_writes(name, choice):
    text = TEXT if choice == "auto" and name not in TWO_TURNS else ""
    prompt, output, calls = turn(name, TOOLS, REASONING, text, calls_for(name))
    dialect = pipeline.dialect_of(prompt)
    if dialect is None or calls[0][0] not in output:
        pytest.skip("the prompt shows no family, or the template writes no calls")
    while stop := next((stop for stop in dialect.stops if output.endswith(stop)), ""):
        output = output.removesuffix(stop).rstrip(" ")
    for notation in NOTATIONS:
        try:
            accepts = acceptor(notation(TOOLS, choice, prompt=prompt))
        except grammar.GrammarError as error:
            pytest.skip(str(error))
        assert accepts(output), output
        if choice == "required" or text not in output:
            assert not accepts(output.replace("lines", "line")), output
