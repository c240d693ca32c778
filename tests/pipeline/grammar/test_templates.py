"""The grammar for a real prompt allows what its chat template writes. Run with `tests/formats/run-templates`."""

import pytest

import pipeline
from pipeline import grammar
from tests.formats.chat_templates import PATHS, turn
from tests.formats.test_templates import NOT_READ, OTHER_TEXT, REASONING, TEXT, TOOLS, calls_for
from tests.pipeline.grammar.engine import NOTATIONS, acceptor
from tests.pipeline.grammar.walks import has_grammar

pytestmark = pytest.mark.templates
# The grammar makes these write something else, which the parser reads as the same calls.
STEERED = {
    "ByteDance-Seed-OSS": "it writes objects as Python does",
    "openbmb-MiniCPM5-1B": "it writes objects as Python does",
    "vllm-phi4_mini": "it writes objects as Python does",
    "GigaChat3-10B-A1.8B": "its prompt is that of GigaChat 3.1",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "its prompt does not show the generation",
    "meetkai-functionary-medium-v3.2": "its prompt has written the first opener",
    "vllm-xlam_llama": "its prompt does not show the family",
    "vllm-deepseekv3": "it leaves its own indentation between markers",
    "vllm-deepseekv31": "it leaves its own indentation between markers",
}


@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize("name", [name for name in PATHS if name not in NOT_READ | STEERED])
def test_the_grammar_allows_the_turn_that_the_template_writes(name, choice):
    text = TEXT if choice == "auto" and name not in OTHER_TEXT else ""
    prompt, output, calls = turn(name, TOOLS, REASONING, text, calls_for(name))
    dialect = pipeline.dialect_of(prompt)
    if dialect is None or calls[0][0] not in output:
        pytest.skip("the prompt shows no family, or the template writes no calls")
    if not has_grammar(dialect, choice):
        with pytest.raises(grammar.GrammarError, match="there is no grammar for dialect"):
            grammar.gbnf(TOOLS, choice, prompt=prompt)
        return
    if dialect.name == "solar":  # its ids are one longer than those that the test gives
        output = output.replace("k3tq9zxa", "k3tq9zxa1")
    while stop := next((stop for stop in dialect.stops if output.endswith(stop)), ""):
        output = output.removesuffix(stop).rstrip(" ")
    for notation in NOTATIONS:
        accepts = acceptor(notation(TOOLS, choice, prompt=prompt))
        assert accepts(output), output
        if choice == "required" or not text:
            assert not accepts(output.replace("lines", "line")), output
