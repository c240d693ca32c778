import re
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import attrs
import pytest

import pipeline
from pipeline.testing import random_cut, run_inline
from stages.dialects import AUTO, DIALECTS, Call, Dialect, Envelope, Form, JsonObject, Tagged, Think, union
from tests.formats.own_files import marked_files, trials
from tests.invariants import calls_of
from tests.rendering import ROUTED, STYLES, tool

TOOLS = [tool(name, query="string") for name in ("search", "run", "get", "read_file", "list", "name", "f")]


@pytest.mark.parametrize(("name", "token"), [(name, token) for name, each in DIALECTS.items() for token in each.stops])
def test_a_stop_token_is_dropped_only_at_the_very_end(name, token):
    for dialect in (name,) if token in DIALECTS[name].known_only else (name, "auto"):
        steps = run_inline(f"a{token}b{token}", dialect=dialect, start="content", tools=TOOLS)
        assert pipeline.collect(steps).content == f"a{token}b"


@pytest.mark.parametrize("name", [name for name in STYLES if name not in ROUTED])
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
        (STYLES["solar"].calls([("run", {})]), "k3tq9zxa17"),
        (STYLES["hermes"].calls([("run", {})]), "call_[0-9a-f]{24}"),
    ],
)
def test_ids_are_what_the_family_needs(text, shape):
    assert re.fullmatch(shape, pipeline.parse(text, tools=TOOLS).tool_calls[0].id)


FORKING = """
import os, random, pipeline
tools = [{"type": "function", "function": {"name": "f"}}]
child = os.fork()
for _ in range(2):
    random.seed(0)
    message = pipeline.parse('<tool_call>{"name": "f", "arguments": {}}</tool_call>', tools=tools)
    os.write(1, message.tool_calls[0].id.encode() + b" ")
if child:
    os.wait()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot fork")
def test_no_id_is_repeated_by_a_forked_worker_or_a_seeded_program():
    ids = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, check=True).stdout.split()
    assert len(set(ids)) == 4


@pytest.mark.parametrize("name", STYLES)
def test_a_turn_with_reasoning_text_and_calls_is_read_in_every_style(name):
    style, calls = STYLES[name], [("run", {"query": "a < b"}), ("get", {})]
    for dialect in style.dialects:
        message = pipeline.parse(style.turn("Plan.", calls, "Both."), tools=TOOLS, dialect=dialect, start="content")
        assert (message.reasoning, message.content, calls_of(message)) == ("Plan.", "Both.", calls)


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("granite", "Here is my thought process: Plan.Here is my response:<response>Done.</response>"),
        ("ernie", "<think>Plan.\n</think>\n<response>\nDone.\n</response>"),
        ("hunyuan-a13b", "<think>\nPlan.\n</think>\n<answer>\nDone.\n</answer>"),
        ("apriel", "Here are my reasoning steps:\nPlan.\n[BEGIN FINAL RESPONSE]\nDone.\n[END FINAL RESPONSE]"),
        ("harmony-stripped", "analysisPlan.assistantfinalDone."),
        ("functionary", "<think>Plan.</think>all\nDone."),
        ("laguna", "<think>Plan.</think>Done.</assistant>"),
    ],
)
def test_markers_that_are_ordinary_text_need_their_family_to_be_known(dialect, text):
    known = pipeline.parse(text, dialect=dialect, start="content")
    assert (known.reasoning.strip(), known.content) == ("Plan.", "Done.")
    assert pipeline.parse(text, start="content").content == text.rpartition("</think>")[2].strip()


@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        ("<|START_THINKING|><|END_THINKING|><|START_RESPONSE|>Use `ls`<|END_RESPONSE|>", "Use `ls`", []),
        ('<|tool_call_start|>[{"name": "f", "arguments": {}}]<|tool_call_end|>On it.', "On it.", [("f", {})]),
        ('<dots_function_call>{"name": "f", "arguments": {}}</dots_function_call>', "", [("f", {})]),
        ('functools[{"name": "f", "arguments": {}}]', "", [("f", {})]),
        ('<|tool_call|>[{"name": "f", "arguments": {}}]<|/tool_call|>', "", [("f", {})]),
        ("functools[0] is no call.", "functools[0] is no call.", []),
        ('<function_call> {"name": "no_function", "arguments": {}}', "", []),
    ],
)
def test_other_shapes_that_auto_reads(text, content, calls):
    message = pipeline.parse(text, tools=TOOLS, start="content")
    assert (message.content, calls_of(message)) == (content, calls)


def test_auto_reads_all_that_is_not_declared_to_need_its_family():
    for dialect in DIALECTS.values():
        parts = {*dialect.think, *dialect.forms, *dialect.headers, *dialect.discard, *dialect.preface, *dialect.stops}
        read = {*AUTO.think, *AUTO.forms, *AUTO.headers, *AUTO.discard, *AUTO.preface, *AUTO.stops, *AUTO.results}
        assert {*parts, *dialect.results} - read == set(dialect.known_only), dialect


@pytest.mark.parametrize(("windows", "count"), [(False, 150), (True, 800)], ids=["whole files", "windows"])
def test_quoting_the_projects_own_files_runs_nothing(windows, count):
    """The files change, and so do the trials. Run `tests.formats.own_files` to see a failure at its smallest."""
    outcomes = Counter(trial.outcome() for trial in trials(marked_files(), count, 0, windows))
    assert outcomes["wrong call"] == 0
    assert windows or outcomes["changed value, with a note"] == 0
    assert outcomes["exact"] >= 0.98 * count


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
    packages = Path(sysconfig.get_path("purelib"))
    for pattern in ("*/*.md", "*/METADATA", "*/*/*.html", "*/*/*.json", "rich/*.py"):
        size = 0
        for path in sorted(path for path in packages.glob(pattern) if "canitoolcall" not in str(path)):
            text = path.read_bytes()[:30_000].decode(errors="ignore")
            if size < 2e5 and text.strip() and not markers.search(text):
                size += len(text)
                yield path, text


def test_ordinary_files_come_back_as_content_unchanged():
    size = 0
    for path, text in ordinary_files():
        message = pipeline.collect(run_inline(random_cut(text, longest=40), tools=TOOLS, start="content"))
        assert (message.content, message.tool_calls, message.notes) == (text.strip("\r\n"), [], []), path
        size += len(text)
    assert size > 4e5


@pytest.mark.parametrize("name", STYLES)
def test_a_whole_call_that_lacks_a_required_argument_is_returned(name):
    style = STYLES[name]
    schema = {"properties": {"cmd": {"type": "string"}, "cwd": {"type": "string"}}, "required": ["cmd", "cwd"]}
    tools = [{"type": "function", "function": {"name": "run", "parameters": schema}}]
    message = pipeline.parse(style.calls([("run", {"cmd": "ls"})]), tools=tools, dialect=style.dialect, finish="stop")
    assert [call.arguments for call in message.tool_calls] == ['{"cmd": "ls"}']
    assert "missing_argument" in [note.kind for note in message.notes]
