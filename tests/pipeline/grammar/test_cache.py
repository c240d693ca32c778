"""A grammar is written once for a set of tools."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline import grammar
from tests.pipeline.grammar.engine import tool


def test_equal_tools_give_the_same_text_and_changed_ones_another():
    tools = [tool(a={"enum": [1]})]
    first = grammar.gbnf(tools, dialect="hermes")
    assert grammar.gbnf([tool(a={"enum": [1]})], dialect="hermes") is first
    tools[0]["function"]["parameters"]["properties"]["a"]["enum"] = [True]  # which Python takes for equal
    assert grammar.gbnf(tools, dialect="hermes") != first


def test_prompts_that_show_the_same_share_a_grammar():
    first, second = (grammar.gbnf([tool()], prompt=f"[INST]{question}[/INST]") for question in ("Why?", "When?"))
    assert first is second


@pytest.fixture
def written(monkeypatch):
    """The tools of each grammar that is written. One for `big` is 12 Mi characters long, and `bad` has none."""
    asked = []

    def write(tools, wanted):
        asked.append(name := json.loads(tools)[0][0])
        if name == "bad":
            raise grammar.GrammarError("no")
        return name * 3 * 2**20 if name.startswith("big") else name

    monkeypatch.setattr(grammar, "_written", write)
    yield asked
    grammar._outcome.cache_clear()


def test_what_was_used_longest_ago_goes_first(written):
    for name in "abacab":
        grammar.gbnf([tool(f"big{name}")])
    assert written == ["biga", "bigb", "bigc", "bigb"]


def test_a_refusal_is_kept_too(written):
    for _ in range(2):
        with pytest.raises(grammar.GrammarError, match="no"):
            grammar.gbnf([tool("bad")])
    assert written == ["bad"]


def test_threads_get_their_own_answers(written):
    names = [f"thread{number % 7}" for number in range(500)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: grammar.gbnf([tool(name)]), names)) == names
