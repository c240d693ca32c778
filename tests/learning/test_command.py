"""`unbraid dialects --learn`"""

import json
import sys

import attrs
import pytest
from click.testing import CliRunner

from pipeline.cli import main
from pipeline.learning.printing import module
from tests.learning.invented import WHOLE, Parts
from tests.learning.test_invented import SOURCES, quick
from tests.learning.turns import CALLS, TOOLS, learnt, written

SOURCE, OTHER = WHOLE["tundra"], WHOLE["heron"]
NAMED = [{"name": "default", "template": OTHER}, {"name": "tool_use", "template": SOURCE}]


@pytest.fixture
def unbraid(tmp_path, monkeypatch):
    def run(line, files=None, text=None):
        for name, content in (files or {}).items():
            content = json.dumps(content) if isinstance(content, (dict, list)) else content
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return CliRunner().invoke(main, line.split(), input=text)

    monkeypatch.chdir(tmp_path)
    return run


def declared(text):
    namespace = {}
    exec(text, namespace)
    return namespace["LEARNT"]


@pytest.mark.parametrize("name", quick(SOURCES, 4))
def test_the_declaration_is_the_dialect(name):
    dialect = learnt(SOURCES[name])
    assert attrs.astuple(declared(module(dialect)), recurse=False) == attrs.astuple(dialect, recurse=False)


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("a.jinja", {"a.jinja": SOURCE}),
        ("a.txt", {"a.txt": SOURCE.replace("\n", "\r\n").encode("utf-8-sig")}),
        ("a.jinja", {"a.jinja": SOURCE.encode("utf-16")}),
        ("tokenizer_config.json", {"tokenizer_config.json": {"chat_template": SOURCE}}),
        ("saved", {"saved": json.dumps({"chat_template": NAMED}, indent=2).encode("utf-8-sig")}),
        ("m", {"m/tokenizer_config.json": {"chat_template": SOURCE}}),
        ("m", {"m/tokenizer_config.json": {"chat_template": OTHER}, "m/chat_template.jinja": SOURCE}),
        ("m", {"m/chat_template.json": {"chat_template": SOURCE}}),
        ("m", {"m/chat_template.jinja": OTHER, "m/additional_chat_templates/tool_use.jinja": SOURCE}),
        ("m/tokenizer_config.json", {"m/tokenizer_config.json": {}, "m/chat_template.jinja": SOURCE}),
        ("-", {}),
    ],
)
def test_a_template_is_found_wherever_a_model_keeps_it(unbraid, path, files):
    result = unbraid(f"dialects --learn {path}", files, text=SOURCE)
    assert (result.stdout, result.stderr) == (module(learnt(SOURCE)), "")


@pytest.mark.parametrize("token", ["<|fin|>", {"content": "<|fin|>"}])
def test_the_stop_token_comes_from_the_tokenizer(unbraid, token):
    config = {"chat_template": Parts(end="{{ eos_token }}").source, "eos_token": token}
    assert declared(unbraid("dialects --learn a.json", {"a.json": config}).stdout).stops == ("<|fin|>",)


def test_the_declaration_can_be_kept_and_loaded(unbraid, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "path_importer_cache", {})
    printed = unbraid("dialects --learn a.jinja", {"a.jinja": SOURCE}).stdout
    output = written(SOURCE, "Hm.", "", CALLS[1:2])[1]
    files = {"kept_tundra.py": printed, "tools.json": TOOLS}
    message = json.loads(unbraid("parse --dialect kept_tundra:LEARNT --tools tools.json --json", files, output).stdout)
    assert (message["reasoning"], message["tool_calls"][0]["function"]["name"]) == ("Hm.", "plan_trip")


def test_the_warning_stays_out_of_the_declaration(unbraid):
    result = unbraid("dialects --learn a.jinja", {"a.jinja": WHOLE["wren"]})
    assert declared(result.stdout).think == ()
    assert result.stderr.startswith("Warning: the chat template shows no markers for reasoning")


def test_a_marker_stays_text_in_a_terminal_and_in_python(unbraid):
    marker = "<\x1b[2J\u202e\"'\\>"
    printed = unbraid("dialects --learn a.jinja", {"a.jinja": Parts(think=(marker, "</hm>")).source}).stdout
    assert printed.replace("\n", "").isprintable()
    assert declared(printed).think[0].opener == marker


@pytest.mark.parametrize(
    ("path", "files", "reason"),
    [
        ("a.jinja", {}, "cannot read a.jinja: No such file"),
        ("m", {"m/config.json": {}}, "m has no chat_template.jinja"),
        ("a.json", {"a.json": {"model_type": "x"}}, 'a.json has no "chat_template"'),
        ("a.json", {"a.json": '{"chat_template": '}, "a.json is not JSON"),
        ("a.json", {"a.json": {"chat_template": 5}}, "neither text nor a list"),
        ("a.jinja", {"a.jinja": "{{ 'é' }}".encode("latin-1")}, "a.jinja is not UTF-8"),
        ("a.gguf", {"a.gguf": b"GGUF\x03\0\0\0"}, "a.gguf is no chat template"),
        ("a.jinja", {"a.jinja": "{{ messages[0].content }}"}, "writes no tool calls"),
    ],
)
def test_a_bad_file_is_one_line_that_names_the_cause(unbraid, path, files, reason):
    result = unbraid(f"dialects --learn {path}", files)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert reason in result.stderr
