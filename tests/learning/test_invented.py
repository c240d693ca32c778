"""Learning from the templates of models that do not exist."""

import json
import warnings
from dataclasses import replace

import pytest

import pipeline
from pipeline import grammar
from stages.dialects import Keywords, Think
from tests.learning.invented import READABLE, UNREADABLE, WHOLE, Parts
from tests.learning.turns import CALLS, REASONING, TEXT, TOOLS, assert_read_back, learnt, read, written
from tests.pipeline.grammar.engine import NOTATIONS, acceptor
from tests.rendering import tool

SIX = list(WHOLE)
SOURCES = {name: WHOLE[name] for name in SIX} | {name: parts.source for name, parts in READABLE.items()}


def quick(names, every):
    """All of these run with the real templates, and some in the quick suite too."""
    slow = [pytest.mark.templates]
    return [pytest.param(name, marks=slow * (name not in WHOLE and n % every > 0)) for n, name in enumerate(names)]


@pytest.mark.parametrize("name", quick(SOURCES, 3))
def test_turns_are_read_back(name):
    assert_read_back(SOURCES[name], learnt(SOURCES[name]))


@pytest.mark.parametrize("name", quick(SOURCES, 20))
def test_turns_are_read_back_in_a_stream(name):
    assert_read_back(SOURCES[name], learnt(SOURCES[name]), streamed=True)


@pytest.mark.parametrize("text", ["a; b", "int x;\nint y;", "find . -exec ls {} \\;", "Run:\n```\nmake\n```"])
@pytest.mark.parametrize("argument", ["¦{{ k }}={{ raw }};", "\n#### {{ k }}\n```\n{{ raw }}\n```"])
def test_a_closer_that_is_only_punctuation_is_data_inside_a_value(argument, text):
    source = Parts("⟦{{ name }}«each»" + argument + "«/each»\n⟧").source
    calls = [("write_note", {"path": text})]
    prompt, output, _ = written(source, "", "", calls)
    assert read([output], prompt=prompt, dialect=learnt(source)) == ("", "", json.dumps(calls))


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_read_back_is_refused_with_the_reason(name):
    parts, reason = UNREADABLE[name]
    with pytest.raises(ValueError, match=reason):
        pipeline.learn_dialect(parts.source)


@pytest.mark.parametrize("name", quick([name for name in SOURCES if name not in ("wren", "action lines")], 10))
def test_a_draft_in_reasoning_does_not_run(name):
    source, dialect = SOURCES[name], learnt(SOURCES[name])
    draft = written(source, "", "", [("write_note", {"path": "a"})])[1]
    draft = draft.removesuffix(next((stop for stop in dialect.stops if draft.endswith(stop)), "")).strip()
    draft = draft.rpartition(dialect.think[0].closer[0])[2]
    prompt, output, _ = written(source, f"I could send\n{draft}\nbut that is rash. Better to ask.", TEXT, [])
    reasoning, *rest = read([output], prompt=prompt, dialect=dialect)
    assert (reasoning.endswith("Better to ask."), *rest) == (True, TEXT, "[]")


@pytest.mark.parametrize("name", quick(SOURCES, 10))
def test_a_call_that_is_cut_off_does_not_run(name):
    prompt, output, _ = written(SOURCES[name], "", "", CALLS[:1])
    text = output[: output.index("a b.txt")]
    assert pipeline.parse(text, tools=TOOLS, prompt=prompt, dialect=learnt(SOURCES[name])).tool_calls == []


@pytest.mark.parametrize("name", quick(SOURCES, 10))
def test_there_is_a_grammar_unless_calls_are_python_or_bare_elements(name):
    dialect = learnt(SOURCES[name])
    if isinstance(dialect.forms[0].calls[0].body, Keywords):
        with pytest.raises(grammar.GrammarError, match="neither tagged values nor an object"):
            grammar.gbnf(TOOLS, dialect=dialect)
    elif name == "larch":
        with pytest.raises(grammar.GrammarError, match="elements with no prefix"):
            grammar.gbnf(TOOLS, dialect=dialect)
    else:
        assert not acceptor(grammar.gbnf(TOOLS, dialect=dialect, start="content"))(TEXT)


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("name", ["heron", "ochre", "wren", "tokens", "padded", "nested"])
def test_the_grammar_allows_what_the_template_writes_and_no_misspelt_key(name, notation):
    dialect = learnt(SOURCES[name])
    prompt, output, _ = written(SOURCES[name], REASONING, "", CALLS)
    output = output.removesuffix(dialect.stops[0]).rstrip()
    accepts = acceptor(notation(TOOLS, dialect=dialect, prompt=prompt))
    assert accepts(output)
    assert not accepts(output.replace("lines", "line"))


def test_it_warns_only_if_it_found_no_think_markers():
    with pytest.warns(UserWarning, match="no markers for reasoning") as caught:
        assert pipeline.learn_dialect(WHOLE["wren"]).think == ()
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert pipeline.learn_dialect(WHOLE["heron"]).think == (Think("<mull>", "</mull>"),)


MUTE = Parts(think=None)


@pytest.mark.parametrize(
    ("parts", "think"),
    [
        (replace(MUTE, said="(m.content or '').split('[/hm]')[-1]"), Think("[hm]", "[/hm]")),
        (replace(MUTE, prefill="{{ '' if enable_thinking else '<hm>\\n</hm>' }}"), Think("<hm>", "</hm>")),
        (replace(MUTE, prefill="<thought_1>\n"), Think("<thought_1>", "</thought_1>")),
        (replace(MUTE, system="<|rules|>Use <reason> and </reason>."), Think("<reason>", "</reason>")),
    ],
    ids=["cut from history", "empty when off", "opened by the prompt", "in the instructions"],
)
def test_think_markers_are_found_where_no_reasoning_is_written(parts, think):
    assert learnt(parts.source).think == (think,)


@pytest.mark.parametrize("parts", [replace(MUTE, prefill="<no_think>"), replace(MUTE, model="<thinker>")])
def test_a_token_that_only_sounds_like_thinking_opens_no_reasoning(parts):
    assert learnt(parts.source).think == ()


def test_a_member_of_the_envelope_is_no_argument():
    tools = [tool("show", path="string", ref="string")]
    text = '⟦jobs⟧[{"ref": "j1", "payload": {"path": "a"}, "op": "show"}]⟦/jobs⟧'
    message = pipeline.parse(text, tools=tools, dialect=learnt(WHOLE["tundra"]), start="content")
    assert [json.loads(call.arguments) for call in message.tool_calls] == [{"path": "a"}]


def test_ids_are_of_the_kind_that_the_template_takes_back():
    def call_id(name):
        prompt, output, _ = written(SOURCES[name], "", "", CALLS[:1])
        return pipeline.parse(output, tools=TOOLS, prompt=prompt, dialect=learnt(SOURCES[name])).tool_calls[0].id

    assert call_id("id first") == "k3tq9zx00"
    assert len(call_id("ids of nine")) == 9


def test_what_follows_only_the_last_turn_is_no_marker():
    source = Parts(end_calls="").source + "{% if messages[-1].tool_calls %}Now answer.{% endif %}"
    with pytest.raises(ValueError, match="where a turn of calls ends"):
        pipeline.learn_dialect(source)


def test_a_null_and_a_key_with_a_hyphen_come_back():
    arguments = {"dry-run": None, "text": "null"}
    for name in SIX:
        prompt, output, _ = written(SOURCES[name], "", "", [("write_note", arguments)])
        calls = read([output], prompt=prompt, dialect=learnt(SOURCES[name]))[2]
        assert json.loads(calls) == [["write_note", arguments]]
