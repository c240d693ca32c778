"""Which dialect a server takes for a template."""

from dataclasses import replace

import pytest

import pipeline
from pipeline.learning import describe_template, dialect_for_template
from pipeline.learning.files import with_stop
from tests.learning.invented import READABLE, UNREADABLE, WHOLE
from tests.learning.test_invented import SOURCES
from tests.learning.turns import CALLS, TOOLS, assert_read_back, learnt, read, written
from tests.pipeline.grammar.engine import NOTATIONS, acceptor
from tests.rendering import xml

pytestmark = pytest.mark.filterwarnings("ignore:the chat template shows no markers")
LOOKALIKES = ["Llama's turns", "Hermes calls, other reasoning", "Mistral's token, tagged values"]


def test_a_known_family_wins():
    source = replace(READABLE["Hermes calls, other reasoning"], think=("<think>", "</think>")).source
    assert dialect_for_template(source).name == "hermes"
    assert describe_template(source) == "the chat template is of the family hermes"


def test_a_family_wins_whatever_the_tokenizers_end_token():
    parts = replace(READABLE["Hermes calls, other reasoning"], think=("<think>", "</think>"), end="{{ eos_token }}")
    assert dialect_for_template(with_stop(parts.source, "<|own|>")).name == "hermes"


@pytest.mark.parametrize("name", [*LOOKALIKES, "ChatML with think"])
def test_a_template_that_only_looks_like_a_family_is_learnt(name):
    source = SOURCES[name]
    assert name not in LOOKALIKES or pipeline.dialect_of(source) or pipeline.dialect_of(written(source, "", "a", [])[0])
    assert dialect_for_template(source).name == "learnt"
    assert_read_back(source, dialect_for_template(source))


def test_a_lookalike_that_cannot_be_learnt_has_no_dialect():
    source = replace(READABLE["Llama's turns"], one=UNREADABLE["raw lines"][0].one).source
    assert pipeline.dialect_of(written(source, "", "a", [])[0]).name == "llama"
    assert dialect_for_template(source) is None


@pytest.mark.templates
@pytest.mark.parametrize("name", SOURCES)
def test_auto_does_not_get_in_the_way(name):
    assert_read_back(SOURCES[name], dialect_for_template(SOURCES[name]), streamed=True)


def test_a_learnt_dialect_comes_first_and_then_auto():
    dialect, own = dialect_for_template(WHOLE["heron"]), learnt(WHOLE["heron"])
    assert dialect is dialect_for_template(WHOLE["heron"])
    assert (dialect.forms[0], dialect.think[0]) == (own.forms[0], own.think[0])
    assert dialect.special[:4] == ("<mull>", "</mull>", "<summon>", "</summon>")
    assert_read_back(WHOLE["heron"], dialect)
    other = "<think>Hm.</think>" + xml("plan_trip", {"budget": 2})
    assert read([other], dialect=dialect, start="content") == ("Hm.", "", '[["plan_trip", {"budget": 2}]]')


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_a_grammar_forces_the_learnt_form(notation, choice):
    prompt, output, _ = written(WHOLE["heron"], "Hm.", "", CALLS)
    output = output.removesuffix("<|hn:over|>")
    accepts = acceptor(notation(TOOLS, choice, dialect_for_template(WHOLE["heron"]), prompt=prompt))
    assert accepts(output)
    assert not accepts(output.replace("skill", "name"))


def test_the_description_is_one_line_that_says_what_was_learnt():
    assert describe_template(WHOLE["ochre"]) == (
        "learnt from the chat template: reasoning from '@@ponder' to '@@endponder', "
        r"and calls like '@@use NAME\n@@set KEY\nVALUE\n@@endset\n@@enduse'"
    )


def test_no_think_markers_is_a_warning_and_is_in_the_description():
    source = WHOLE["wren"] + "{# another model #}"
    with pytest.warns(UserWarning, match="no markers for reasoning"):
        assert "no markers for reasoning" in describe_template(source)


@pytest.mark.parametrize("source", ["", "{% for", "{{ 'a' * 10**10 }}", "{{ raise_exception('a\\n\\x1b[2J') }}"])
def test_a_bad_template_has_no_dialect_and_a_reason(source):
    assert dialect_for_template(source) is None
    assert describe_template(source).startswith("nothing was learnt") and describe_template(source).isprintable()
