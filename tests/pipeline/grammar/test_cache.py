"""A grammar is written once for a set of tools."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline import grammar
from pipeline.grammar._cache import Cache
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


def test_what_was_used_longest_ago_goes_first():
    cache, built = Cache(most=30_000), []
    for name in "abacab":
        cache.get(name, None, lambda name=name: built.append(name) or "x" * 10_000)
    assert built == list("abcb")


def test_a_refusal_is_kept_too():
    def refuse():
        raise grammar.GrammarError("no")

    cache = Cache(most=30_000)
    for build in (refuse, lambda: "root"):
        with pytest.raises(grammar.GrammarError, match="no"):
            cache.get("tools", None, build)


def test_threads_get_their_own_answers():
    cache, names = Cache(most=20_000), [str(number % 7) for number in range(500)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: cache.get(name, None, lambda: name * 2), names)) == [n * 2 for n in names]
