"""The GBNF under a real llama-server. That ignores a grammar which it cannot read, so its log is checked too."""

import json
import os
import random
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from pipeline import grammar
from tests.pipeline.grammar import schemas, strict
from tests.pipeline.grammar.engine import WRITERS, matcher, tool
from tests.pipeline.grammar.test_arguments import ODD

pytestmark = pytest.mark.llama
fetch = build_opener(ProxyHandler({})).open


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    """From a grammar to what the model wrote under it, whether it ended its turn, and whether the grammar loaded."""
    home, log = Path(os.environ.get("UNBRAID_LLAMA", ".cache/llama")), tmp_path_factory.mktemp("llama") / "log"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(text, most, seed=0):
        seen = log.stat().st_size
        body = {"prompt": "A tool call:\n", "grammar": text, "n_predict": most, "seed": seed}
        request = Request(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())
        reply = json.load(fetch(request, timeout=120))
        return reply["content"], reply["stop_type"] == "eos", b"grammar" not in log.read_bytes()[seen:]

    command = f"llama/bin/llama-server -m smol/q8.gguf --host 127.0.0.1 --port {port} -c 2048 -np 1 -t 1".split()
    with log.open("wb") as out, subprocess.Popen(command, cwd=home, stdout=out, stderr=out) as server:
        try:
            for _ in range(300):
                with suppress(OSError), fetch(f"http://127.0.0.1:{port}/health", timeout=5):
                    break
                time.sleep(0.1)
            yield ask
        finally:
            server.kill()


def test_a_grammar_that_does_not_load_is_noticed(complete):
    assert complete('root ::= "yes"', 5) == ("yes", True, True)
    assert not complete('root ::= a_b\na_b ::= "yes"', 1)[2]


@pytest.mark.parametrize("seed", range(30))
def test_the_grammar_of_random_tools_loads(complete, seed):
    rng = random.Random(seed)
    dialect = rng.choice(("auto", "qwen3-xml", "hermes", "mimo", "seed-oss"))
    text = grammar.gbnf(
        schemas.random_tools(rng, dialect), dialect=dialect, start=("reasoning", "content", "unknown")[seed % 3]
    )
    output, _, loaded = complete(text, 8, seed)
    assert loaded
    assert matcher(text).consume_tokens(list(output.encode()))


SMALL = {
    "flag": {"type": "boolean"},
    "level": {"enum": ["low", "high", None]},
    "pair": {"type": "array", "items": {"enum": [1, 2]}, "minItems": 2, "maxItems": 2},
    "spot": {"properties": {"x": {"type": "boolean"}}, "required": ["x"]},
}


@pytest.mark.parametrize("dialect", WRITERS)
@pytest.mark.parametrize(
    "tools",
    [
        [tool(required=SMALL, **SMALL)],
        [tool(required=["k3", "k11"], **{f"k{i}": SMALL["flag"] for i in range(12)})],
        [tool(f"f{n}", ["k0"], **{f"k{i}": {"const": n} for i in range(6)}) for n in range(40)],
        [tool(required=ODD, **{word: {"const": word} for word in ODD})],
    ],
    ids=["nested", "twelve keys", "forty tools", "odd spellings"],
)
def test_the_model_is_made_to_write_a_valid_call(complete, tools, dialect):
    turn = grammar.gbnf(tools, dialect=dialect, start="content", parallel_tool_calls=False)
    # This model would never close a think block, so the optional one is taken out.
    root, rules = turn.split("\n", 1)
    output, ended, loaded = complete(f"root ::= {root.split('? ', 1)[1]}\n{rules}", 600)
    assert loaded
    assert ended, output
    assert len(strict.check(output, tools, dialect, "content")) == 1
