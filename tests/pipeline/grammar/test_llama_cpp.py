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
from attrs import evolve

from pipeline import grammar
from pipeline.grammar._layout import layout_of
from stages.dialects import DIALECTS
from tests.pipeline.grammar import schemas, strict, walks
from tests.pipeline.grammar.engine import WRITERS, matcher, tool
from tests.pipeline.grammar.test_arguments import ODD
from tests.rendering import STYLES

pytestmark = pytest.mark.llama
fetch = build_opener(ProxyHandler({})).open


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    """From a grammar to what the model wrote under it, whether it ended its turn, and whether the grammar loaded."""
    home, log = Path(os.environ.get("UNBRAID_LLAMA", ".cache/llama")), tmp_path_factory.mktemp("llama") / "log"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(text, most, prompt="A tool call:\n", **settings):
        seen = log.stat().st_size
        body = {"prompt": prompt, "grammar": text, "n_predict": most, "seed": 0, **settings}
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


@pytest.mark.parametrize("name", walks.GENERATIONS)
def test_the_grammars_of_random_tools_load(complete, name):
    rng, dialect = random.Random(name), walks.GENERATIONS[name]
    for choice in ("required", "auto")[: 1 + layout_of(dialect).is_reserved]:
        start = rng.choice(("reasoning", "content", "unknown")[not dialect.think :])
        text = grammar.gbnf(schemas.random_tools(rng, dialect), choice, dialect, start)
        output, _, loaded = complete(text, 4)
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
    is_forced(complete, tools, DIALECTS[dialect])


@pytest.mark.parametrize("name", {layout_of(each): name for name, each in walks.GENERATIONS.items()}.values())
def test_the_model_is_made_to_write_each_layout(complete, name):
    is_forced(complete, [tool(required=["level"], level=SMALL["level"], pair=SMALL["pair"])], walks.GENERATIONS[name])


def is_forced(complete, tools, dialect):
    dialect = evolve(dialect, think=())  # this model would never close a think block
    text = grammar.gbnf(tools, "required", dialect, "content", False)
    example = layout_of(dialect).samples("g", "k")[0]  # nor would it end a message to itself, so it is shown calls
    output, ended, loaded = complete(text, 900, *[f"{example}\nAgain:" * 4] * bool(dialect.headers))
    assert loaded
    assert ended, output
    assert len(strict.check(output, tools, dialect, "content")) == 1


@pytest.mark.parametrize("name", ["qwen3-xml", "hermes", "glm-4.7", "minimax", "deepseek-v4.1", "mistral-v13"])
def test_under_auto_only_a_call_that_starts_a_line_is_bound(complete, name):
    """The model repeats a bad call that its prompt has repeated, unless the grammar stops it."""
    style, tools = STYLES[name], [tool("tide", ["port"], port={"const": "Oban"})]
    text, bad = grammar.gbnf(tools, "auto", style.dialect, "content"), style.calls([("tide", {"port": "Uig"})])
    quoted, called = (
        complete(text, 200, f"{line}\nEND\n" * 5, temperature=0, stop=["END"])[0].strip()
        for line in (f"Never write {bad} here.", f"Now:\n{bad}")
    )
    assert quoted == f"Never write {bad} here."
    assert strict.check(called, tools, style.dialect, "content", prose="Now:") == [("tide", {"port": "Oban"})]
