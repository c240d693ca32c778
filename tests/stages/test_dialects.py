import re
import sysconfig
from pathlib import Path

import attrs
import pytest

import pipeline
from pipeline.testing import random_cut, run_inline
from stages.dialects import AUTO, DIALECTS, Call, Dialect, Envelope, Form, JsonObject, Tagged, Think, union
from tests.rendering import STYLES, tool

TOOLS = [tool(name, query="string") for name in ("search", "run", "get", "read_file", "list", "name", "f")]


@pytest.mark.parametrize(("name", "token"), [(name, token) for name, each in DIALECTS.items() for token in each.stops])
def test_a_stop_token_is_dropped_only_at_the_very_end(name, token):
    for dialect in (name,) if token in DIALECTS[name].known_only else (name, "auto"):
        steps = run_inline(f"a{token}b{token}", dialect=dialect, start="content", tools=TOOLS)
        assert pipeline.collect(steps).content == f"a{token}b"


@pytest.mark.parametrize("name", [name for name in STYLES if name != "harmony"])
def test_deferral_holds_in_every_dialect(name):
    style = STYLES[name]
    draft = style.calls([("run", {"query": "a"})]).removesuffix("<|close|>message<|sep|>")
    for dialect in style.dialects:
        options = {"tools": TOOLS, "dialect": dialect, "start": "content"}
        quoted = pipeline.collect(run_inline(f"{style.think[0]}Or:\n{draft} No.{style.think[1]}", **options))
        assert (quoted.reasoning, quoted.tool_calls) == (f"Or:\n{draft} No.", [])
        real = pipeline.collect(run_inline(f"{style.think[0]}So:\n{draft}", **options))
        assert (real.reasoning, real.content, len(real.tool_calls)) == ("So:", "", 1)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (STYLES["kimi-k2"].calls([("run", {})]), r"functions\.run:7"),
        (STYLES["mistral-v11"].calls([("run", {})]), "k3Tq9ZxA1"),
        ('[TOOL_CALLS][{"name": "run", "arguments": {}, "id": "k3Tq9ZxA1"}]', "k3Tq9ZxA1"),
        ("[TOOL_CALLS]run[CALL_ID]7[ARGS]{}", "[A-Za-z0-9]{9}"),
        (STYLES["mistral-v13"].calls([("run", {})]), "[A-Za-z0-9]{9}"),
        (STYLES["hermes"].calls([("run", {})]), "call_[0-9a-f]{24}"),
    ],
)
def test_ids_are_what_the_family_needs(text, shape):
    assert re.fullmatch(shape, pipeline.parse(text, tools=TOOLS).tool_calls[0].id)


def test_a_dialect_declared_outside_the_package_works_alone_and_beside_the_others():
    call = Call(head="@@call {name}:", body=Tagged(key="@{key}>", closer="@/"), end="@@end")
    mine = Dialect(name="mine", think=[Think("(hm)", "(ok)")], forms=[Form(calls=[call])])
    for dialect in (mine, union("both", mine, AUTO), attrs.evolve(mine, name="again")):
        steps = run_inline("(hm)a(ok)b@@call run: @query>x@/ @@end", dialect=dialect, tools=TOOLS, start="content")
        message = pipeline.collect(steps)
        assert (message.reasoning, message.content, message.tool_calls[0].arguments) == ("a", "b", '{"query": "x"}')


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: Call(head="<f>", body=JsonObject()), "must hold {name}"),
        (lambda: Call(head="<{name}>", body=Envelope()), "must not hold"),
        (lambda: Call(head="<{nmae}>", body=JsonObject()), "cannot hold {nmae}"),
        (lambda: Call(head="<{name}>{", body=JsonObject()), "write a brace"),
        (lambda: Call(head="{name}", body="json"), "'body' must be"),
        (lambda: Tagged(key="<k>", closer="</k>"), "must hold {key}"),
        (lambda: Form(calls=[Call(head="{name}", body=JsonObject())]), "must start with a marker"),
        (lambda: Form(opener="", calls=[Call(body=Envelope())]), "opener='' must start with literal text"),
        (
            lambda: Form(opener="<", calls=[Call(head="{name}", body=Tagged(key="<{key}>", closer="</>"))]),
            "nothing ends",
        ),
        (lambda: Think("{x}", "</t>"), "cannot hold {x}"),
        (lambda: Dialect(name="empty"), "declares nothing"),
    ],
)
def test_a_declaration_is_checked_when_it_is_built(declare, complaint):
    with pytest.raises((TypeError, ValueError), match=re.escape(complaint)):
        declare()


def ordinary_files():
    """Markdown, HTML, JSON and source code of installed packages that hold none of the models' markers."""
    markers = re.compile(r"think>|THINK\]|tool_call|TOOL_?CALL|<function|<invoke|<\||\|>|｜|Calling tool")
    roots = {Path(sysconfig.get_path(name)) for name in ("purelib", "stdlib")}
    for pattern, budget in (("*.md", 1), ("METADATA", 1), ("*.html", 1), ("*.json", 1), ("*.py", 3)):
        size = 0
        for path in sorted(path for root in roots for path in root.rglob(pattern) if "canitoolcall" not in str(path)):
            text = path.read_bytes()[:60_000].decode(errors="ignore")
            if size < budget * 1e6 and text.strip() and not markers.search(text):
                size += len(text)
                yield path, text


def test_ordinary_files_come_back_as_content_unchanged():
    size = 0
    for path, text in ordinary_files():
        message = pipeline.collect(run_inline(random_cut(text, longest=40), tools=TOOLS, start="content"))
        assert (message.content, message.tool_calls, message.notes) == (text.strip("\r\n"), [], []), path
        size += len(text)
    assert size > 3e6
