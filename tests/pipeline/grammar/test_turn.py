"""The turn as a whole: reasoning, then calls."""

import re

import llguidance
import pytest
from attrs import evolve

import pipeline
from pipeline import grammar
from stages.dialects import DIALECTS, Think
from tests.pipeline.grammar.engine import NOTATIONS, WRITERS, acceptor, calls_in, matcher, tool, xml

TOOLS = [tool("tide", ["port"], port={"type": "string"}), tool("ping")]
TIDE, PING = xml("tide", {"port": "Oban"}), xml("ping", {})
MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
both = pytest.mark.parametrize("notation", NOTATIONS)


@both
@pytest.mark.parametrize("dialect", ["auto", *WRITERS])
@pytest.mark.parametrize(
    "thought", ["", "a < b <", PING, "<tool_call>\n<function=", "It ends at `</think>`.", "</thin </think", "é😀\x00"]
)
def test_reasoning_is_free_up_to_its_closer(notation, dialect, thought):
    accepts = acceptor(notation(TOOLS, dialect=dialect, start="reasoning"))
    output = f"{thought}\n</think>\n\n{WRITERS.get(dialect, xml)('ping', {})}"
    assert accepts(output)
    message = pipeline.parse(output, tools=TOOLS, dialect=dialect, start="reasoning")
    assert (message.reasoning, calls_in(message)) == (thought, [("ping", {})])
    assert not any(map(accepts, [thought, f"{thought}</think>", f"{thought}</think>Hi", output + "Hi"]))


@both
@pytest.mark.parametrize(
    ("lead", "starts"),
    [
        ("", "content unknown"),
        ("<think>\nHm.\n</think>\n\n", "reasoning content unknown"),
        ("Hm.\n</think>\n\n", "reasoning unknown"),
        ("</think>", "reasoning unknown"),
        ("Sure.\n", ""),
        ("<|channel|>Hm.</think>", ""),
        ("<seed:think>Hm.</think>", ""),
    ],
)
def test_what_may_come_before_the_call(notation, lead, starts):
    accepted = [s for s in ("reasoning", "content", "unknown") if acceptor(notation(TOOLS, start=s))(lead + TIDE)]
    assert accepted == starts.split()


@both
def test_how_many_calls_and_to_which_tools(notation):
    outputs = [TIDE, PING, f"{TIDE}\n{PING}", f"{PING}\n{PING}", xml("pin", {}), ""]

    def accepted(**options):
        return list(filter(acceptor(notation(TOOLS, start="content", **options)), outputs))

    assert accepted() == outputs[:4]
    assert accepted(parallel_tool_calls=False) == [TIDE, PING]
    assert accepted(tool_choice={"type": "function", "function": {"name": "ping"}}) == [PING, f"{PING}\n{PING}"]


@both
def test_markers_come_from_the_declaration(notation):
    qwen = DIALECTS["qwen3-xml"]
    form = evolve(qwen.forms[0], opener="<do>", closer="</do>")
    dialect = evolve(qwen, name="mine", think=[Think("[r]", "[/r]")], forms=[form])
    accepts = acceptor(notation(TOOLS, dialect=dialect, start="content"))
    assert accepts("[r]a[0] </think>[/r]" + xml("ping", {}, wrapper="do"))
    assert not accepts(PING)
    seed = acceptor(notation(TOOLS, dialect="seed-oss", start="reasoning"))
    assert seed("Hm.</seed:think>\n" + xml("tide", {"port": "Oban"}, pad="", wrapper="seed:tool_call"))


class _WithMarkers:
    """Bytes, and the markers as added tokens."""

    tokens = (*(bytes([byte]) for byte in range(256)), *map(str.encode, MARKERS), b"<end>")
    eos_token_id, bos_token_id, special_token_ids = 260, None, tuple(range(256, 261))

    def __call__(self, text):
        parts = re.split(f"({'|'.join(MARKERS)})".encode(), text.encode() if isinstance(text, str) else text)
        return [token for part in parts for token in ([self.tokens.index(part)] if part in self.tokens else part)]


def masks_allow(text, tokens):
    state = matcher(text, llguidance.LLTokenizer(llguidance.TokenizerWrapper(_WithMarkers())))
    return all(state.compute_logit_bias()[token] and state.consume_token(token) for token in (*tokens, 260))


@pytest.mark.parametrize("dialect", WRITERS)
@pytest.mark.parametrize(("start", "lead"), [("reasoning", ""), ("content", "  <think>"), ("unknown", "<think>")])
def test_markers_that_are_added_tokens(dialect, start, lead):
    call = WRITERS[dialect]("ping", {})
    output, options = f"{lead}A draft: {call}\n</think>\n\n{call}\n{call}", {"dialect": dialect, "start": start}
    named = grammar.lark(TOOLS, tokens=MARKERS, **options)
    assert masks_allow(named, _WithMarkers()(output))
    assert not masks_allow(named, _WithMarkers()(f"{lead}</think>Hi</think>{call}"))
    for text in (named, grammar.lark(TOOLS, **options), grammar.gbnf(TOOLS, **options)):
        assert masks_allow(text, output.encode())


BAD = xml("tide", {"harbour": "Oban"})


@both
@pytest.mark.parametrize(
    ("start", "lead"),
    [
        ("reasoning", f"Perhaps\n{BAD}\n</think>"),
        ("content", f"<think>\n{BAD}\n</think>\n\n"),
        ("content", ""),
        ("unknown", f"<think>{BAD}</think>"),
        ("unknown", "Hm.</think>"),
        ("unknown", ""),
    ],
)
def test_under_auto_only_a_call_that_starts_a_line_of_the_answer_must_be_valid(notation, start, lead):
    accepts = acceptor(notation(TOOLS, "auto", start=start))
    for answer in (
        "",
        "Hi <b>x</b>.",
        "Write <tool_call> first.",
        f"Not {BAD}, no.",
        f"<tool> `{BAD}`",
        "a\n<tool_call",
    ):
        assert accepts(lead + answer), answer
    for before, after in (("", ""), ("Sure.\n", ""), ("Sure.\n\n", "\nDone."), ("Use <tool_call>.\n", f"\n{PING}\n")):
        assert accepts(lead + before + TIDE + after)
        for bad in (BAD, "<tool_call>", "<tool_call> is a tag", xml("tide", {}), xml("nope", {})):
            assert not accepts(lead + before + bad + after), (before, bad)
    assert not accepts(f"{lead}{TIDE}\n{BAD}")


@both
@pytest.mark.parametrize("start", ["content", "unknown"])
def test_under_auto_a_single_call_may_have_only_prose_after_it(notation, start):
    accepts = acceptor(notation(TOOLS, "auto", start=start, parallel_tool_calls=False))
    for lead in ("", "Sure.\n", "<think>a</think>"):
        assert accepts(f"{lead}{TIDE}\nDone.")
        assert not accepts(f"{lead}{TIDE}\n{PING}")


@pytest.mark.parametrize("lead", ["", "Hi.\n", "<think>Hm.</think>", "Say <tool_call> or </tool_call>.\n"])
def test_under_auto_markers_may_be_added_tokens(lead):
    text, cut = grammar.lark(TOOLS, "auto", "qwen3-xml", "content", tokens=MARKERS), _WithMarkers()
    assert masks_allow(text, cut(f"{lead}{TIDE}\n{PING}"))
    assert masks_allow(text, cut(lead))
    assert not masks_allow(text, cut(lead + BAD))


def test_a_request_that_needs_no_grammar_is_an_error():
    with pytest.raises(grammar.GrammarError, match="allows no call"):
        grammar.gbnf(TOOLS, tool_choice="none")
    with pytest.raises(grammar.GrammarError, match="no tools"):
        grammar.gbnf([])
    with pytest.raises(ValueError, match="'nope', which is not in tools"):
        grammar.gbnf(TOOLS, tool_choice={"function": {"name": "nope"}})
    with pytest.raises(grammar.GrammarError, match="cannot name the token"):
        grammar.lark(TOOLS, tokens=["<a> | b"])
