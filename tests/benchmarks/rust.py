"""unbraid beside the parsers that are written in Rust, on the families' real vocabularies.

A peer that takes ids meets `TokenParser`, and one that takes text meets `Parser` and `parse`. A run includes making the
parser. tml-renderers makes its parser while it renders the prompt, which is not timed.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import partial

import pipeline
from tests.benchmarks import paths, workloads
from tests.benchmarks.timing import race, table
from tests.benchmarks.workloads import TOOLS, Result
from tests.tokens.vocabularies import FAMILIES, Family

PACKAGES = ("tml-renderers", "cohere-melody", "deepseek-recipe", "oss-harmony")
_FORMATS = {"Qwen3.5": "XML", "Qwen3": "JSON"}  # in which `quoted` has a draft


@dataclass
class Load:
    family: Family
    expected: Result
    ids: list[int]  # with the token that ends the turn
    deltas: list[str]  # without it
    starts_in_reasoning: bool
    tools = TOOLS
    finish = "stop"

    @property
    def text(self):
        return "".join(self.deltas)


def _load(name, title, seed):
    family = FAMILIES[title]
    expected = workloads.make(name, _FORMATS.get(title, "XML"), 1, seed).expected
    expected = replace(expected, calls=expected.calls[:1]) if title == "gpt-oss" else expected  # a call ends its turn
    ids = family.turn(TOOLS, expected.reasoning, expected.content, expected.calls)
    ids = family.encode(family.tokenizer.decode(ids))  # a model drafts a call with the real markers
    start = pipeline.start_of(family.tokenizer.decode(family.prompt(TOOLS)[0]))
    return Load(family, expected, ids, family.deltas(ids[:-1]), start == "reasoning")


def _cohere_load(name, seed):
    """Cohere's vocabulary is not to be had, so the text between its markers is cut by Qwen's."""
    family, expected = FAMILIES["Qwen3"], workloads.make(name, "XML", 1, seed).expected
    calls = [{"tool_call_id": str(at), "tool_name": n, "parameters": a} for at, (n, a) in enumerate(expected.calls)]
    listed = ",\n".join(f"    {json.dumps(call, ensure_ascii=False)}" for call in calls)
    kind, answer = ("ACTION", f"[\n{listed}\n]") if calls else ("TEXT", expected.content)
    text = f"<|START_THINKING|>{expected.reasoning}<|END_THINKING|><|START_{kind}|>{answer}<|END_{kind}|>"
    parts = enumerate(re.split(r"(<\|[A-Z_]+\|>)", text))
    deltas = [delta for at, part in parts for delta in ([part] if at % 2 else family.deltas(family.spell(part)))]
    return Load(family, expected, [], deltas, False)


# Each of these gives two contenders, for a stream and for the whole output. `paths` says what a contender is.


def _token_parser(load):
    make = partial(pipeline.TokenParser, load.family.tokenizer, **paths.options(load))
    singles = [[token] for token in load.ids]

    def stream():
        parser = make()
        steps = [*map(parser.feed, singles), parser.finish()]
        return lambda: paths.result_of(pipeline.collect(steps))

    def whole():
        parser = make()
        return partial(paths.result_of, pipeline.collect([parser.feed(load.ids), parser.finish()]))

    return stream, whole


def _decode_and_parse(load):
    decode, ids, options = load.family.tokenizer.decode, load.ids[:-1], paths.options(load)
    return lambda: partial(paths.result_of, pipeline.parse(decode(ids), finish="stop", **options))


def _tml_renderers(load):
    from tml_renderers import chat

    (_, parser), singles = load.family.prompt(TOOLS), [[token] for token in load.ids]

    def result(messages):
        def parts(kind):
            return [each.content for each in messages if isinstance(getattr(each, "content", None), kind)]

        calls = [(call.name, {a.name: json.loads(a.value) for a in call.args}) for call in parts(chat.InvokeTool)]
        return Result(*("".join(part.text for part in parts(kind)) for kind in (chat.Thinking, chat.Text)), calls)

    def stream():
        with parser.parse_stream() as session:
            steps = [*map(session.feed, singles), session.finish()]
        return lambda: result([each.update for step in steps for each in step if type(each.update) is chat.Message])

    return stream, lambda: partial(result, parser.parse_tokens(load.ids))


def _harmony(load):
    import openai_harmony as harmony

    encoding, role = harmony.load_harmony_encoding("HarmonyGptOss"), harmony.Role.ASSISTANT

    def result(messages):
        texts = ("".join(m.content[0].text for m in messages if m.channel == each) for each in ("analysis", "final"))
        calls = [(m.recipient.partition(".")[2], json.loads(m.content[0].text)) for m in messages if m.recipient]
        return Result(*texts, calls)

    def stream():
        parser, steps = harmony.StreamableParser(encoding, role), []
        for token in load.ids:
            parser.process(token)
            steps.append((parser.current_channel, parser.last_content_delta))
        return lambda: result(parser.messages)

    return stream, lambda: partial(result, encoding.parse_messages_from_completion_tokens(load.ids, role))


def _melody(load):
    from cohere_melody import PyFilter, PyFilterOptions

    text = load.text

    def result(steps):
        calls = [(call.index, call.name, call.arguments) for step in steps for call in step.tool_calls]
        return _joined([step.reasoning for step in steps], [step.content for step in steps], calls)

    def stream():
        parser = PyFilter(PyFilterOptions().cmd4())
        return partial(result, [*map(parser.write_decoded, load.deltas), parser.flush_partials()])

    return stream, lambda: partial(result, [PyFilter(PyFilterOptions().cmd4()).process_full_text(text)])


def _deepseek_recipe(load):
    import deepseek_recipe as recipe

    body = {"model": "DeepSeek-V4-Pro", "messages": [{"role": "user", "content": "Go."}], "tools": TOOLS}
    request, chunk = recipe.ChatCompletionRequest(body).convert(recipe.ConversionOptions()), recipe.InferenceChunk

    def result(steps):
        deltas = [
            choice["delta"] for step in steps for each in step for choice in json.loads(each.to_json())["choices"]
        ]
        calls = [(call["index"], call["function"]) for delta in deltas for call in delta.get("tool_calls") or ()]
        texts = ([delta.get(field) for delta in deltas] for field in ("reasoning_content", "content"))
        return _joined(*texts, [(at, function.get("name"), function.get("arguments")) for at, function in calls])

    def run(deltas):
        chunks = recipe.ChatCompletionRequest.chunk_generator(request, "id", "m")
        parser = recipe.StreamProcessor(chunks, request.parsing_options)
        steps = [parser.push(chunk.ready()), *[parser.push(chunk.text(delta, 1)) for delta in deltas]]
        return partial(result, [*steps, parser.push(chunk.finish(recipe.InferenceFinishReason.Stop)), parser.finish()])

    return partial(run, load.deltas), partial(run, [load.text])


def _joined(reasoning, content, fragments):
    calls = {}
    for at, name, arguments in fragments:
        old_name, old_arguments = calls.get(at, ("", ""))
        calls[at] = old_name + (name or ""), old_arguments + (arguments or "")
    texts = ("".join(filter(None, deltas)) for deltas in (reasoning, content))
    return Result(*texts, [(name, json.loads(arguments)) for name, arguments in calls.values()])


def _parser(load):
    return paths.inline(load), paths.whole(load)


# The family, the peer, and our interface that takes the same input.
_PAIRS = [
    *((title, "tml-renderers", _tml_renderers, _token_parser) for title in FAMILIES),
    ("gpt-oss", "harmony", _harmony, _token_parser),
    ("DeepSeek V4", "deepseek-recipe", _deepseek_recipe, _parser),
    ("Cohere", "melody", _melody, _parser),
]


def _loads(title, names, seed):
    for name in names:
        if name != "quoted" or title in _FORMATS:
            yield name, _cohere_load(name, seed) if title == "Cohere" else _load(name, title, seed)


def _cells(ours, theirs, load, rounds, units=1):
    """Our cost, theirs, and how many times faster we are."""
    try:
        theirs()
    except Exception:  # as tml-renderers does at a drafted call
        theirs = None
    times = race({"ours": ours} | ({"theirs": theirs} if theirs else {}), rounds, load.expected.accepts)
    if isinstance(times["ours"], str):
        raise SystemExit(f"unbraid is {times['ours']}")
    mine, other = times["ours"], times.get("theirs", "raises")
    costs = [cell if isinstance(cell, str) else f"{cell * 1e6 / units:.{2 * (units > 1)}f}" for cell in (mine, other)]
    return [*costs, "" if isinstance(other, str) else f"{other / mine:.2f}x"]


def _peer_rows(names, seed, rounds):
    for title, peer, theirs, ours in _PAIRS:
        for name, load in _loads(title, names, seed):
            streams, wholes = zip(ours(load), theirs(load), strict=True)
            label = f"{name}, {title}", peer, "ids" if ours is _token_parser else "text"
            yield [*label, *_cells(*streams, load, rounds, len(load.deltas)), *_cells(*wholes, load, rounds)]


def _at_once_rows(names, seed, rounds):
    for title in FAMILIES:
        for name, load in _loads(title, names, seed):
            yield [f"{name}, {title}", *_cells(_token_parser(load)[1], _decode_and_parse(load), load, rounds)]


def tables(names, seed, rounds):
    header = ["Workload", "Peer", "Input", "unbraid, stream", "Peer, stream", "Lead", "unbraid, whole", "Peer, whole"]
    title = "The Rust parsers: µs a token in a stream, and µs for the whole output"
    table(title, [*header, "Lead"], _peer_rows(names, seed, rounds))
    header = ["Workload", "`TokenParser`", "`decode`, then `parse`", "Lead"]
    table("All ids at once, µs for the whole output", header, _at_once_rows(names, seed, rounds))
