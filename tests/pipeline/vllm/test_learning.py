"""The plugin inside the real vLLM package, with the chat template of a model that nobody has declared."""

import logging
from dataclasses import replace
from unittest.mock import Mock

import pytest

from pipeline import learning
from tests.learning.invented import READABLE, WHOLE
from tests.pipeline.grammar.engine import hermes
from tests.pipeline.vllm import tokenizer
from tests.pipeline.vllm.test_server import ARGUMENTS, MADE, STRICT, TOOLS, every_delivery, refused_after

pytestmark = pytest.mark.vllm

MARKERS = ("<mull>", "</mull>", "<summon>", "</summon>", "<|hn:me|>", "<|hn:over|>")
HERON = WHOLE["heron"].replace("{{- '<|hn:me|>' -}}{%- endif -%}", "{{- '<|hn:me|>' ~ ending -}}{%- endif -%}")
CALL = '<summon>\n{"skill": "tide", "inputs": {"days": 2, "port": "Oban"}}\n</summon>'
THOUGHT = f"I could send\n{CALL.replace('Oban', 'Uig')}\nbut no."
every_start = pytest.mark.parametrize("start", ["fresh", "<mull>\n"])


def serve(folder, template, special=(), **flags):
    from tests.pipeline.vllm.server import Server

    return Server(tokenizer.save(folder, template, MARKERS, special), **flags)


@pytest.fixture(scope="module", params=[(), MARKERS], ids=["ordinary", "special"])
def server(request, tmp_path_factory):
    return serve(tmp_path_factory.mktemp("model"), HERON, request.param)


def thinking(start):
    return "<mull>\n" * (start == "fresh") + f"{THOUGHT}\n</mull>"


@every_delivery
@every_start
@pytest.mark.parametrize(("tools", "choice"), [(TOOLS, "auto"), (STRICT, "auto"), (TOOLS, "required")])
def test_its_turn_is_read_with_no_flag(server, tools, choice, start, size):
    reply = server.chat(f"{thinking(start)}\n\n{CALL}", size, start, tools=tools, tool_choice=choice)
    assert (reply.reasoning, reply.content, reply.calls) == (THOUGHT, "", MADE)
    assert any(server.engine.masked) == (tools is STRICT or choice == "required")


@every_start
def test_the_grammar_holds_it_to_its_own_form(server, start):
    thought = thinking(start)
    assert refused_after(server, thought + "Hello", start=start) == thought
    assert refused_after(server, thought + hermes("tide", ARGUMENTS), start=start).removesuffix("<") == thought
    for request in ({}, {"tools": STRICT, "tool_choice": "auto"}):
        refused = refused_after(server, f"{thought}\n{CALL.replace('days', 'weeks')}", start=start, **request)
        assert refused.endswith('"inputs": {"')


def test_a_thinking_budget_gets_its_markers(server):
    from pipeline.vllm.plugin import ReasoningHalf

    half = ReasoningHalf(server.engine.tokenizer)
    assert (half.reasoning_start_str, half.reasoning_end_str) == MARKERS[:2]


def test_a_named_dialect_wins(server, monkeypatch):
    monkeypatch.setenv("UNBRAID_DIALECT", "hermes")
    reply = server.chat(CALL, start="fresh", tools=TOOLS)
    assert (reply.content, reply.calls) == (CALL, [])


def test_the_family_of_a_template_that_the_server_was_given_wins(tmp_path):
    from tests.pipeline.vllm.server import TEMPLATE

    server, call = serve(tmp_path, HERON, chat_template=TEMPLATE), hermes("tide", ARGUMENTS)
    reply = server.chat(f"Hm.</think>{call}", 1, example=hermes("name", {}), tools=TOOLS, tool_choice="required")
    assert (reply.reasoning, reply.calls) == ("Hm.", MADE)


def test_with_no_grammar_it_is_forced_in_plain_json_after_its_own_closer(tmp_path):
    parts = replace(READABLE["Python list"], think=MARKERS[:2], prefill="<mull>\n")
    call = '{"name": "tide", "arguments": {"port": "Oban", "days": 2}}'
    reply = serve(tmp_path, parts.source).chat(f"Hm.</mull>{call}", 1, tools=TOOLS, tool_choice="required")
    assert (reply.reasoning, reply.content, reply.calls) == ("Hm.", "", MADE)


@pytest.mark.parametrize("process", ["engine", "server"])
def test_each_process_learns_at_start_up(tmp_path, monkeypatch, caplog, process):
    """With no reasoning parser the engine has no part, so only the server can have learnt."""
    from tests.pipeline.vllm.server import Engine, Server

    monkeypatch.setattr(logging.getLogger("vllm.unbraid"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "vllm.unbraid")
    monkeypatch.setattr(learning, "choice_for", choice_for := Mock(wraps=learning.choice_for))
    folder = tokenizer.save(tmp_path, {"default": "{{ messages }}", "tool_use": HERON}, MARKERS)
    made = Engine(folder, "unbraid", "auto") if process == "engine" else Server(folder, reasoning_parser="")
    assert "learnt from the chat template: reasoning from '<mull>'" in caplog.text and choice_for.called
    choice_for.reset_mock()
    if process == "server":
        assert made.chat(CALL, 1, "fresh", tools=TOOLS, tool_choice="required").calls == MADE
        assert not choice_for.called
