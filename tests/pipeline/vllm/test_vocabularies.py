"""The plugin in the real vLLM, on the families' real vocabularies, prompts and turns. Run with tests/pipeline/vllm/run.

Each model is said to be a Llama. vLLM would read a real gpt-oss with its own parser, and refuse the plugin.
"""

import itertools

import pytest

from tests.tokens import mistral
from tests.tokens.vocabularies import CALL, FAMILIES, REASONING, TOOLS

pytestmark = pytest.mark.vllm
STRICT = [{**tool, "function": tool["function"] | {"strict": True}} for tool in TOOLS]
every_delivery = pytest.mark.parametrize("size", [None, 1, 4], ids=["whole", "one", "four"])


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return FAMILIES[request.param]


@pytest.fixture(scope="module")
def chat(family, tmp_path_factory):
    from tests.pipeline.vllm.server import Server

    server = Server(family.save(tmp_path_factory.mktemp("model")))
    settings = {"prompt": family.tokenizer.decode(family.prompt(TOOLS)[0])}
    return lambda ids, size=None, **body: server.chat(
        ids, size, chat_template_kwargs=settings, **{"tools": TOOLS, **body}
    )


def as_made(calls):
    return [{"name": name, "arguments": arguments} for name, arguments in calls]


@every_delivery
@pytest.mark.parametrize("body", [{}, {"tool_choice": "required"}, {"tools": STRICT}], ids=["auto", "forced", "strict"])
def test_calls(chat, family, body, size):
    reply = chat(family.turn(TOOLS, REASONING, "", family.calls), size, **body)
    assert (reply.error, reply.reasoning, reply.content) == (None, REASONING, "")
    assert (reply.calls, reply.finish) == (as_made(family.calls), "tool_calls")


@every_delivery
@pytest.mark.parametrize("tools", [TOOLS, STRICT], ids=["plain", "strict"])
def test_an_answer(chat, family, tools, size):
    usage = {"stream_options": {"include_usage": True}} if size else {}
    reply = chat(family.turn(TOOLS, REASONING, "High at 二時 🌊."), size, tools=tools, **usage)
    assert (reply.reasoning, reply.content, reply.calls, reply.finish) == (REASONING, "High at 二時 🌊.", [], "stop")
    assert reply.usage["completion_tokens_details"]["reasoning_tokens"] == len(family.spell(REASONING))


@pytest.mark.parametrize(
    "wrong", [("Hello.", []), ("", [("tide", {"days": 2})]), ("", [("tides", {})])], ids=["prose", "no key", "no tool"]
)
def test_a_forced_call_refuses(chat, family, wrong):
    from tests.pipeline.vllm.server import Refused

    with pytest.raises(Refused) as refusal:
        chat(family.turn(TOOLS, REASONING, *wrong), tool_choice="required")
    assert REASONING in refusal.value.args[0]


def test_a_call_that_the_budget_cuts_is_not_sent(chat, family):
    ids = family.turn(TOOLS, REASONING, "", [CALL])
    budget = next(at for at in range(len(ids)) if "Oban" in family.tokenizer.decode(ids[:at]))
    reply = chat(ids, 1, max_completion_tokens=budget)
    assert (reply.reasoning, reply.content, reply.calls, reply.finish) == (REASONING, "", [], "length")


@pytest.mark.parametrize("kind", mistral.KINDS)
def test_mistrals_own_tokenizers(tmp_path, kind):
    """vLLM wraps mistral-common's tokenizer in one of its own, and renders the prompt with it."""
    from tests.pipeline.vllm.server import Server

    ids = mistral.turn(kind, mistral.save(kind, tmp_path), REASONING, CALL)
    server = Server(str(tmp_path), tokenizer_mode="mistral")
    system = [{"role": "system", "content": "Be brief."}] * (kind == "Tekken 13")  # which shows the newer form of call
    body = {"start": None, "tools": TOOLS, "messages": [*system, {"role": "user", "content": "Go."}]}
    for size, choice in itertools.product([None, 1, 4], ["auto", "required"]):
        reply = server.chat(ids, size, tool_choice=choice, **body)
        assert (reply.error, reply.reasoning, reply.content) == (None, REASONING * (kind == "Tekken 13"), "")
        assert (reply.calls, any(server.engine.masked)) == (as_made([CALL]), choice == "required")
