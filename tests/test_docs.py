"""Runs the manual's code, and checks its links and generated parts."""

import re
import runpy
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from fastapi.testclient import TestClient

import pipeline
import stages
from docs.examples.fastapi_service import app
from pipeline.cli.dialects import markdown
from stages.events import NoteKind

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
FENCE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(read(page))], ids=lambda page: page.name)
def test_code_runs_and_prints_the_text_block_under_it(page, capsys):
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(read(page)):
        exec(compile(block[1], page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert block[2] in (None, printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(path, anchor):
        target = page.parent / (path or page.name)
        return target.exists() and (not anchor or anchor in anchors(target))

    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", read(page)))
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose)
    assert [link for link in links if not exists(*link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    paths = re.findall(r"(?<![\w/.])(?:tests|pipeline|stages|docs)/[\w/.*-]*[\w*]", read(page))
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_dialect_table_is_the_generated_one():
    assert markdown() in read(DOCS / "dialects.md"), "paste the output of `unbraid dialects --markdown`"


def test_every_public_name_and_note_kind_is_documented():
    names = [*pipeline.__all__, *stages.__all__, *pipeline.testing.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", read(DOCS / "reference.md"))] == []
    assert [kind for kind in get_args(NoteKind) if f"`{kind}`" not in read(DOCS / "rules.md")] == []


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("trio_service", 'ping {"host": "db1"}\nping {"host": "db2"}\nStatistics(open_streams=0,'),
        ("engine_loop", "b 'Let me see' '' length\na 'Easy.' 'Four.' stop\n"),
        ("redactor", "Ask for [hidden], not sk-1. Or use [hidden]\n"),
        ("citations", "ContentDelta(text=' and winds')\nCitation(number=2, source='sun')\n"),
        ("thinking_budget", "the source was closed\n'Wait. Wait. Wai' length\n"),
        ("loop_breaker", "4243 0 length\n0 1 length\n"),
        ("speech_chunker", "0.0 'Hello there.'\n0.75 ' Let me see'\n3.25 ' about that.'\n"),
        ("guard", 'vetoed {"cmd": "rm -r /"}\nrunning {"cmd": "ls"}\n'),
    ],
)
def test_example(example, printed, capsys):
    runpy.run_path(str(DOCS / "examples" / f"{example}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_fastapi_example():
    lines = TestClient(app).get("/ask?question=Now?").iter_lines()
    events = tuple(msgspec.json.decode(line, type=pipeline.AnyEvent) for line in lines)
    assert pipeline.collect([pipeline.Step(events)]) == pipeline.Message("They ask: Now?", "Yes.", [], "stop", [])
