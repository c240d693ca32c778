"""Every dialect's grammar: it allows what the family writes, and the parser reads back what it allows."""

import itertools
import re
from functools import cache

import pytest

import pipeline
from pipeline import grammar
from stages.dialects import DIALECTS, Call, Dialect, Elements, Form
from tests.pipeline.grammar import strict, walks
from tests.pipeline.grammar.engine import NOTATIONS, acceptor, tool
from tests.rendering import STYLES

TOOLS = [tool("tide", ["port"], port={"type": "string"}, days={"type": "integer"}, at={"type": "array"}), tool("ping")]
ARGUMENTS = {"port": "Oban <b>\n", "days": 2, "at": [1, 2.5]}
PYTHON = {"llama-python", "llama-4", "lfm2", "olmo3"}
# No prompt shows that a model will write one of these, so the grammar asks for its family's usual form.
UNSHOWN = {"bare-json", "bare-json-list", "bracket-bare", "invoke-bare", "deepseek-doubled-bars", "longcat-tagged"}
UNSHOWN |= {"gigachat-3", "intern-s1", "granite-3.1", "beam", "functiongemma-quoted", "harmony-stripped", "functionary"}
UNSHOWN |= {"invoke-namespaced", "tool-tags"}


def by_turns(names):
    return list(zip(names, itertools.cycle(NOTATIONS)))


@pytest.mark.parametrize(("name", "notation"), by_turns(walks.GENERATIONS))
def test_the_parser_reads_back_a_walk(name, notation):
    assert walks.run(name, 0, walks.Guidance, notation, count=1)


PING = "<|end|><|start|>assistant<|channel|>commentary to=functions.ping<|message|>{}"
SOLAR = "<|end|><|begin|>assistant" + STYLES["solar"].calls([("ping", {})])
MINICPM = '</think><function name="tide"><param name="port">{}</param></function>'


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize(
    ("dialect", "allowed", "barred"),
    [
        ("harmony", f"Hm.{PING}{PING}", f"```\n{PING}{PING}"),
        ("harmony", f"x < 5{PING}{PING}", f"x < 5\xa0{PING}{PING}"),
        ("solar", f"<|tool|>{SOLAR}", f"<|tool_calls|>{SOLAR}"),
        ("minicpm", MINICPM.format("<![CDATA[a<]]>"), MINICPM.format("a<")),
        ("minicpm", MINICPM.format("<<b>a</"), MINICPM.format('a<param name="b">1</param>')),
        ("glm", "Hm. </think><tool_call>ping</tool_call>", "Hm.<think></think><tool_call>ping</tool_call>"),
    ],
)
def test_what_the_parser_would_read_otherwise_is_barred(notation, dialect, allowed, barred):
    accepts = acceptor(notation(TOOLS, dialect=dialect, start="reasoning"))
    assert accepts(allowed) and not accepts(barred)
    strict.check(allowed, TOOLS, dialect, "reasoning")


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("glm", "> </think><tool_call>ping</tool_call>"),
        (walks.GENERATIONS["llama, 1"], """'</think>{"name":"tide","parameters":{"port":"'"}}"""),
        ("harmony", f"```\nHm.{PING}{PING}"),
    ],
)
def test_a_call_that_is_allowed_and_not_returned_leaves_a_note(dialect, text):
    """The manual lists these."""
    assert acceptor(grammar.gbnf(TOOLS, dialect=dialect, start="reasoning"))(text)
    message = pipeline.parse(text, tools=TOOLS, dialect=dialect, start="reasoning", finish="stop")
    assert "quoted_call" in [each.kind for each in message.notes]


def test_a_react_call_has_its_input_on_a_new_line():
    accepts = acceptor(grammar.gbnf(TOOLS, dialect="react", start="content"))
    assert accepts("Action: ping\nAction Input: {}") and not accepts("Action: ping Action Input: {}")


def test_elements_with_no_prefix_have_no_grammar():
    form = Form(calls=[Call(head='<perform action="{name}">', body=Elements(), end="</perform>")])
    with pytest.raises(grammar.GrammarError, match="dialect 'mine': its arguments are elements with no prefix"):
        grammar.gbnf(TOOLS, dialect=Dialect(name="mine", forms=[form]))


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("name", ["minimax", "minicpm5", "deepseek-v4.1"])
def test_a_value_holds_no_tag_however_that_is_spaced(notation, name):
    style, accepts = STYLES[name], acceptor(notation(TOOLS, dialect=writing(name), start="content"))
    call = style.calls([("tide", {"port": "§"})])
    tag = re.search(r'<[^<>]*name="port"', call)[0]
    assert accepts(call.replace("§", "#include <functional> <parameters>"))
    for blanks in ("", " ", "\n", " \t"):
        assert not accepts(call.replace("§", tag.replace(" ", blanks, 1).replace('"', "'")))


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("name", ["glm-4.7", "gemma4"])
def test_reasoning_holds_no_second_opener(notation, name):
    style, accepts = STYLES[name], acceptor(notation(TOOLS, dialect=writing(name), start="reasoning"))
    ending = style.think[1] + style.calls([("ping", {})])
    assert accepts(f"So `a` <b>{ending}") and not accepts(f"So `a` <think>{ending}")


@cache
def writing(name):
    """The generation whose grammar allows a call as this style writes it."""
    style = STYLES[name]
    generations = (dialect for dialect in walks.GENERATIONS.values() if dialect.name == style.dialect)
    call = style.calls([("tide", ARGUMENTS)])
    return next(each for each in generations if acceptor(grammar.lark(TOOLS, dialect=each, start="content"))(call))


@pytest.mark.parametrize(("name", "notation"), by_turns(sorted(STYLES.keys() - PYTHON - UNSHOWN)))
def test_the_grammar_allows_what_the_family_writes_in_every_order(name, notation):
    style = STYLES[name]
    second = [] if name == "harmony" else [("ping", {})]  # its call ends with a stop token
    turns = [style.calls([("tide", dict(order)), *second]) for order in itertools.permutations(ARGUMENTS.items())]
    accepts = acceptor(notation(TOOLS, dialect=writing(name), start="content"))
    assert all(map(accepts, turns))
    assert not accepts(style.calls([("tide", {"days": 2})]))


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("name", ["glm-4.7", "mistral-v13", "kimi-k2", "deepseek-v4.1", "minimax", "gemma4"])
def test_under_auto_a_call_directly_after_a_sentence_must_be_valid(notation, name):
    style, accepts = STYLES[name], acceptor(notation(TOOLS, "auto", writing(name), "content"))
    good, bad = (style.calls([("tide", {key: "Oban"})]) for key in ("port", "harbour"))
    for lead in ("", "Let me see.", "Here:", "好的。", "Sure\n", f"{style.think[0]}{bad}{style.think[1]}"):
        assert accepts(lead + good)
        assert not accepts(lead + bad)
    assert accepts(f"Not {bad}, no.")


def test_under_auto_a_message_to_a_tool_must_be_valid():
    style, accepts = STYLES["harmony"], acceptor(grammar.gbnf(TOOLS, "auto", "harmony", "content"))
    thought, final = "Hm to=functions.x".join(style.think), "<|channel|>final<|message|>Hi <b>."
    assert all(map(accepts, [final, thought + final, thought + style.calls([("ping", {})])]))
    assert not accepts(thought + style.calls([("tide", {})]))
    assert not acceptor(grammar.gbnf(TOOLS, "required", "harmony", "content"))(thought + final)


@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize("name", ["glm-4.5", "deepseek-v4", "kimi-k3", "mistral-v13", "gemma4", "minimax-m3"])
def test_every_marker_may_be_an_added_token(name, choice):
    vocabulary = walks.Vocabulary(dialect := writing(name), True)
    engine = walks.Guidance(grammar.lark(TOOLS, choice, dialect, "content", tokens=vocabulary.added), vocabulary)
    turn = STYLES[name].turn("Hm.", [("tide", ARGUMENTS)])
    for piece in re.split(f"({'|'.join(map(re.escape, vocabulary.added))})", turn):
        for token in [vocabulary.added[piece]] if piece in vocabulary.added else piece.encode():
            engine.take(token)
    assert vocabulary.end in engine.allowed()


@pytest.mark.parametrize("name", sorted(DIALECTS.keys() - walks.GENERATIONS.keys()))
def test_a_dialect_with_no_grammar_says_why(name):
    with pytest.raises(grammar.GrammarError, match=f"no grammar for dialect '{name}': (its arguments are|each of its)"):
        grammar.gbnf(TOOLS, dialect=name)
