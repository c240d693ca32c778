"""Custom graphs, under both runners."""

import functools

import pytest

import stages
from docs.examples import citations, redactor
from pipeline import DEFAULT_GRAPH, ContentDelta, Finished, GraphError, ReasoningEnded, collect
from pipeline.testing import check_cuts, every_cut, random_cut, run_inline
from tests.invariants import TOOLS, TURNS
from tests.rendering import xml

CALL = xml("run", {"cmd": "ls"})


class Same:
    def __init__(self, options):
        pass

    def feed(self, item):
        return [item]


class Upper(Same):
    def feed(self, item):
        return [ContentDelta(item.text.upper()) if isinstance(item, ContentDelta) else item]


def events(steps):
    return [event for step in steps for event in step.events]


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("anchor", list(DEFAULT_GRAPH), ids=lambda stage: stage.__name__)
def test_a_stage_that_passes_everything_on_changes_nothing_anywhere(run, place, anchor):
    graph = getattr(DEFAULT_GRAPH, place)(anchor, Same)
    for text in (TURNS[0], f"<think>{CALL} Hm.</think>Yes.\n{CALL}\nDone."):
        for mode in ("whole", "live"):
            options = {"tools": TOOLS, "start": "content", "arguments": mode}
            assert run(random_cut(text), graph=graph, **options) == run_inline(random_cut(text), **options)


@pytest.mark.parametrize("built_in", list(DEFAULT_GRAPH), ids=lambda stage: stage.__name__)
def test_built_in_stages_need_only_the_public_protocol(run, built_in):
    class Wrapped:
        def __init__(self, options):
            self.feed = built_in(options).feed

        feed = None

    options = {"tools": TOOLS, "start": "content"}
    deltas = random_cut(TURNS[0])
    assert run(deltas, graph=DEFAULT_GRAPH.replace(built_in, Wrapped), **options) == run_inline(deltas, **options)


def test_a_stage_in_a_lane_gets_only_that_lane(run):
    message = collect(run(["a</think>b"], graph=DEFAULT_GRAPH.after(stages.Reasoning, Upper), start="reasoning"))
    assert message.content == "b"
    message = collect(run(["a</think>b"], graph=DEFAULT_GRAPH.after(stages.Content, Upper), start="reasoning"))
    assert (message.reasoning, message.content) == ("a", "B")


def test_removing_a_text_stage_keeps_its_whitespace(run):
    assert collect(run(["\na\n"], graph=DEFAULT_GRAPH.remove(stages.Content), start="content")).content == "\na\n"


def test_a_lane_of_your_own_is_joined_in_source_order(run):
    got = events(run([f"A [^x] b[^y]\n{CALL}\nc[^x][\n{CALL}"], graph=citations.GRAPH, tools=TOOLS, start="content"))
    assert [getattr(event, "name", event) for event in got] == [
        ReasoningEnded(),
        ContentDelta("A"),
        ContentDelta(" "),
        citations.Citation(1, "x"),
        ContentDelta(" b"),
        citations.Citation(2, "y"),
        "run",
        ContentDelta("\n\nc"),
        citations.Citation(1, "x"),
        ContentDelta("["),
        "run",
        Finished("tool_calls"),
    ]
    check_cuts(f"A [^x] b[^y]\n{CALL}\nc[^x][\n{CALL}", graph=citations.GRAPH, tools=TOOLS, start="content")


def test_the_citations_lane_keeps_the_blanks_around_a_citation():
    assert check_cuts("A.[^x]\n\n[^y] [^z]B\n", graph=citations.GRAPH, start="content").content == "A.\n\n B"


def test_held_text_is_flushed_before_the_call_that_follows_it(run):
    steps = run(["Use sk-1234", "5678", CALL], graph=redactor.GRAPH, tools=TOOLS, start="content")
    assert [getattr(event, "name", event) for event in events(steps)[-3:-1]] == [ContentDelta("[hidden]"), "run"]


def test_a_printed_graph_shows_its_shape():
    assert str(citations.GRAPH.after(stages.Content, functools.partial(Upper))).splitlines() == [
        "Scanner -> Deferral -> FindReferences",
        "  | ReasoningDelta: Reasoning",
        "  | ContentDelta: Content -> Upper",
        "  | CallSpan: ToolCalls",
        "  | Reference: Number",
        "-> Merger",
    ]


class Awaits(Same):
    async def feed(self, item):
        return [item]


class NoOptions:
    def feed(self, item):
        return [item]


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        (lambda graph: graph.remove(stages.Scanner), "replace it"),
        (lambda graph: graph.replace(stages.Merger, Same).remove(Same), "replace it"),
        (lambda graph: graph.after(Same, Upper), "Same is not in the graph"),
        (lambda graph: graph.after(stages.Content, stages.Reasoning), "twice"),
        (lambda graph: graph.after(stages.Content, Same(None)), "pass its class"),
        (lambda graph: graph.after(stages.Content, Awaits), "then="),
        (lambda graph: graph.after(stages.Content, NoOptions), "take that argument"),
        (lambda graph: graph.after(stages.Content, dict), "feed"),
        (lambda graph: graph.with_lane(ContentDelta, Same), "already takes"),
        (lambda graph: graph.with_lane(stages.Event, Same), "already takes"),
        (lambda graph: graph.with_lane(stages.Finish, Same), "cannot take"),
        (lambda graph: graph.with_lane(citations.Reference), "at least one stage"),
    ],
)
def test_a_graph_that_cannot_work_is_refused_when_built(change, remedy):
    with pytest.raises(GraphError, match=remedy):
        change(DEFAULT_GRAPH)


@pytest.mark.parametrize("anchor", [stages.Deferral, stages.Content, stages.Merger])
@pytest.mark.parametrize(
    ("feed", "remedy"),
    [
        (lambda self, item: [] if isinstance(item, (stages.Finish, Finished)) else [item], "pass on the Finish"),
        (lambda self, item: item, "return a list"),
        (lambda self, item: None, "return a list"),
    ],
)
def test_a_stage_that_breaks_the_protocol_is_told_how(run, anchor, feed, remedy):
    with pytest.raises((TypeError, RuntimeError), match=remedy):
        run(["a"], graph=DEFAULT_GRAPH.after(anchor, type("Bad", (Same,), {"feed": feed})), start="content")


def test_the_checker_catches_a_stage_that_depends_on_the_cut():
    class Naive(Same):
        def feed(self, item):
            return [ContentDelta(item.text.replace("secret", "*")) if isinstance(item, ContentDelta) else item]

    with pytest.raises(AssertionError, match="the cut changes the output"):
        check_cuts("a secret", graph=DEFAULT_GRAPH.after(stages.Content, Naive), start="content")


def test_every_cut():
    assert list(every_cut("abc", randoms=0)) == [["abc"], ["a", "b", "c"], ["a", "bc"], ["ab", "c"]]
