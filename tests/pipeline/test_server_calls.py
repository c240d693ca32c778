"""A call that the server parsed is fitted to its tool's schema, as one that a parser read is."""

import pytest

import pipeline
from tests.rendering import hermes, tool

ROWS = {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "integer"}}}}
TOOLS = [tool("f", n="integer", s="string", b="boolean", rows=ROWS, either=["string", "integer"])]


def split(arguments, reason="tool_calls", content=None, name="f"):
    message = {"content": content, "tool_calls": [{"id": "a", "function": {"name": name, "arguments": arguments}}]}
    completion = {"choices": [{"message": message, "finish_reason": reason}]}
    [choice] = pipeline.split_completion(completion, tools=TOOLS, start="content")["choices"]
    calls = [each["function"]["arguments"] for each in choice["message"].get("tool_calls", ())]
    return calls, [note["kind"] for note in choice.get("notes", ())]


@pytest.mark.parametrize(
    ("given", "fitted", "notes"),
    [
        ('{"n": "500"}', '{"n": 500}', ["repaired_type"]),
        (
            '{ "s":"\\u00e9\\", \\"n\\": \\"1",\n "n" :"5" , "x":1.50}',
            '{ "s":"\\u00e9\\", \\"n\\": \\"1",\n "n" :5 , "x":1.50}',
            ["repaired_type"],
        ),
        ('{"b":"false","\\u006e":"1"}', '{"b":false,"\\u006e":1}', ["repaired_type"] * 2),
        ('{"rows": "[{\\"n\\": 1}]"}', '{"rows": [{"n": 1}]}', ["repaired_type"]),
        ('{"rows": [{"n": "1"}]}', '{"rows": [{"n": 1}]}', ["repaired_type"]),
        ('{"n": "many"}', None, ["type_mismatch"]),
        ('{"s":"500","either":"5","n":5,"other":"5"}', None, []),
        ("{}", None, []),
    ],
)
def test_only_what_does_not_fit_is_changed(given, fitted, notes):
    assert split(given) == ([fitted or given], notes)


def test_an_unknown_tools_call_stays_as_it_is():
    assert split('{"n": "500"}', name="g")[0] == ['{"n": "500"}']


def test_a_fitted_call_that_is_also_in_the_text_is_given_once():
    assert split('{"n": "500"}', content=hermes("f", {"n": "500"})) == (['{"n": 500}'], ["repaired_type"])


@pytest.mark.parametrize("reason", ["stop", "end_turn", "tool_use", "completed", "eos_token"])
def test_any_apis_word_for_the_end_of_a_turn_lets_it_run(reason):
    assert split("{}", reason) == (["{}"], [])


@pytest.mark.parametrize("reason", ["length", "max_tokens", "content_filter", "unheard_of"])
def test_any_other_word_is_a_cut(reason):
    assert split("{}", reason) == ([], ["cut_off_call"])
