"""`split_chunks` and `split_completion` on the real LiteLLM, before a scripted server. Run with `run-litellm`."""

import asyncio
import json
import os
from functools import partial

import pytest
import trio

from pipeline import split_chunks, split_completion
from tests.pipeline.gateway.loopback import serving
from tests.pipeline.gateway.scripted import WEATHER, Server, call, says

pytestmark = pytest.mark.litellm

TEXT = f"Hm.</think>I will look.\n{call(city='Oslo')}"
WHOLE = {
    "id": "a",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}],
}
OPTIONS = {"tools": [WEATHER], "start": "reasoning", "reasoning_field": "reasoning_content"}


def whole(litellm, asked):
    return split_completion(litellm.completion(**asked), **OPTIONS)


def plain(litellm, asked):
    return litellm.stream_chunk_builder(list(split_chunks(litellm.completion(**asked, stream=True), **OPTIONS)))


def asynchronous(litellm, asked):
    async def read():
        return [each async for each in split_chunks(await litellm.acompletion(**asked, stream=True), **OPTIONS)]

    chunks = asyncio.run(read())
    assert all(isinstance(each.choices[0].delta, litellm.types.utils.Delta) for each in chunks)
    return litellm.stream_chunk_builder(chunks)


@pytest.mark.parametrize("ask", [whole, plain, asynchronous])
async def test_a_reply_comes_back_split_in_litellms_own_classes(ask):
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or it is fetched at import
    import litellm

    async with serving(Server("generic", lambda body: says(TEXT, pause=0) if body.get("stream") else WHOLE)) as url:
        asked = {"model": "openai/m", "api_base": f"{url}/v1", "api_key": "none", "tools": [WEATHER]}
        asked["messages"] = [{"role": "user", "content": "Hi"}]
        [choice] = (await trio.to_thread.run_sync(partial(ask, litellm, asked))).choices
    [made] = choice.message.tool_calls
    assert (choice.message.reasoning_content, choice.message.content) == ("Hm.", "I will look.")
    assert (json.loads(made.function.arguments), choice.finish_reason) == ({"city": "Oslo"}, "tool_calls")
