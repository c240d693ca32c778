"""What a grammar costs: its size, the time to compile it, and the time for each token's mask.

Run it with `tests/pipeline/vllm/run --benchmark`. It needs xgrammar, llguidance and SmolLM2's tokenizer.
"""

import itertools
import time
from importlib.metadata import version

import llguidance
import llguidance.hf
import xgrammar

from pipeline import grammar
from tests.benchmarks.timing import table
from tests.pipeline.grammar.engine import tool
from tests.pipeline.vllm.tokenizer import MARKERS, load
from tests.rendering import STYLES

ROUNDS = 3
# The arguments of `gbnf` after the tools, and the style in which such a model writes.
SETTINGS = {
    "defaults": ((), "qwen3-xml"),
    'defaults, but "auto"': (("auto",), "qwen3-xml"),
    **{
        f"{dialect}, {choice}": ((choice, dialect, "reasoning"), style)
        for dialect, choice, style in [
            ("qwen3-xml", "required", "qwen3-xml"),
            ("qwen3-xml", "auto", "qwen3-xml"),
            ("hermes", "required", "hermes"),
            ("hermes", "auto", "hermes"),
            ("glm", "required", "glm-4.7"),
            ("glm", "auto", "glm-4.7"),
            ("minimax", "required", "minimax"),
            ("deepseek", "required", "deepseek-v4.1"),
            ("mistral", "required", "mistral-v13"),
        ]
    },
}
TOKENIZER = load()
PROSE = """The tide at Oban turns at 14:05, so the ferry's second crossing is the one to book. Is 3 < 4? It is.
I could write <tool_call> here, but let me first check what the user wants: "two adults, one bicycle".

1. Look up the timetable for Friday, and compare the fares.
2. If there's no room for the bicycle, try the morning boat (it leaves at 7.30).
"""
CODE = """def render(rows: list[dict], limit=10) -> str:
    cells = [f"<td>{row['name']}</td>" for row in rows if row["size"] < limit]
    if not cells:
        raise ValueError("nothing to show")
    return "<table>\\n" + "".join(cells) + "</table>"

"""
KINDS = [
    {"type": "string"},
    {"type": "integer"},
    {"type": "boolean"},
    {"enum": ["low", "medium", "high"]},
    {"type": "array", "items": {"type": "string"}},
    {"type": "number"},
]


class Xgrammar:
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(TOKENIZER)

    def __init__(self, text):
        compiler = xgrammar.GrammarCompiler(self.vocabulary, max_threads=1, cache_enabled=False)
        self.state = xgrammar.GrammarMatcher(compiler.compile_grammar(text))
        self.mask = xgrammar.allocate_token_bitmask(1, self.vocabulary.vocab_size)

    def step(self, token):
        self.state.fill_next_token_bitmask(self.mask)
        return self.state.accept_token(token)


class Guidance:
    vocabulary = llguidance.hf.from_tokenizer(TOKENIZER)

    def __init__(self, text):
        self.state = llguidance.LLMatcher(self.vocabulary, llguidance.grammar_from("gbnf", text))
        self.mask = xgrammar.allocate_token_bitmask(1, self.vocabulary.vocab_size)
        self.place = self.mask.data_ptr(), self.mask.numel() * 4
        if self.state.is_error():
            raise RuntimeError(self.state.get_error())

    def step(self, token):
        self.state.unsafe_compute_mask_ptr(*self.place)
        return self.state.consume_token(token)


def lark(*arguments):
    return grammar.lark(*arguments, tokens=MARKERS)


ENGINES = {
    "xgrammar, GBNF": (Xgrammar, grammar.gbnf),
    "llguidance, GBNF": (Guidance, grammar.gbnf),
    "llguidance, Lark": (Guidance, lark),
}


def tools_of(count, keys):
    """No two tools share a key, so no two share the rules for their order."""
    names = [[f"key_{number}_{key}" for key in range(keys)] for number in range(count)]
    return [
        tool(f"tool_{number}", own[: keys // 2], **{name: KINDS[i % len(KINDS)] for i, name in enumerate(own)})
        for number, own in enumerate(names)
    ]


def least(work):
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def compile_row(name, tools, arguments=()):
    cells, fresh = [], itertools.count()
    for notation in (grammar.gbnf, lark):
        text = notation(tools, *arguments)
        # One more tool, which is another each time, keeps the cache from answering.
        seconds = least(lambda notation=notation: notation([*tools, tool(f"new{next(fresh)}")], *arguments))
        cells += [f"{len(text) / 1000:.0f}", f"{seconds * 1000:.0f}"]
        for engine in (engine for engine, its in ENGINES.values() if its is notation):
            try:
                cells.append(f"{least(lambda engine=engine, text=text: engine(text).step(100)) * 1000:.0f}")
            except RuntimeError:
                cells.append("too large")
    return [name, *cells, f"{least(lambda: grammar.gbnf(tools, *arguments)) * 1000:.2f}"]


def mask_time(engine, notation, arguments, before, text):
    """Mean microseconds for a token of `text`, each round with a matcher that has seen only `before`."""
    tools = [tool("write", ["text"], text={"type": "string"}, mode={"type": "integer"}), *tools_of(4, 6)]
    # Markers go in pieces, which every engine takes anywhere.
    lead, tokens = (load(markers=False).encode(part, add_special_tokens=False) for part in (before, text))
    times = []
    for _ in range(ROUNDS):
        loaded = engine(notation(tools, *arguments))
        accepted = all(map(loaded.step, lead))
        begin = time.process_time()
        accepted &= all(map(loaded.step, tokens))
        times.append(time.process_time() - begin)
        if not accepted:
            raise RuntimeError(f"{engine.__name__} refused the text")
    return min(times) / len(tokens) * 1e6


def mask_row(name, arguments, style):
    """Reasoning, the answer if there may be one, and then prose and code in a string."""
    closed = f"Go.{style.think[1]}"
    places = [("" if "reasoning" in arguments else style.think[0], PROSE * 10)]
    places += [(closed, PROSE * 10)] if "auto" in arguments else []
    for text in (PROSE.replace("<tool_call>", "<tool>"), CODE):  # a value of GLM's cannot hold its opener
        before, inside, _ = style.calls([("write", {"text": f"§{text * 10}§"})]).split("§")
        places.append((closed + before, inside))
    times = ([mask_time(*engine, arguments, *place) for place in places] for engine in ENGINES.values())
    return [name, *(" / ".join(f"{each:.0f}" for each in own) for own in times)]


def main():
    print(f"xgrammar {version('xgrammar')}, llguidance {version('llguidance')}, {len(TOKENIZER)} tokens")
    table(
        'Mask and accept, CPU µs a token: reasoning / the answer, under "auto" / prose in a string / code in a string',
        ["Grammar", *ENGINES],
        (mask_row(name, arguments, STYLES[style]) for name, (arguments, style) in SETTINGS.items()),
    )
    cases = [(f"40 × 6; {name}", tools_of(40, 6), arguments) for name, (arguments, _) in SETTINGS.items()]
    sizes = [(1, 6), (1, 10), (1, 64), (40, 8), (40, 15), (128, 8)]
    cases += [(f"{count} × {keys}; defaults", tools_of(count, keys)) for count, keys in sizes]
    cases += [("An enum of 30,000; defaults", [tool(zone={"enum": [f"zone {n * 7919}" for n in range(30_000)]})])]
    table(
        "Compiling, CPU ms",
        ["Tools × keys", "GBNF kB", "write", "xgrammar", "llguidance", "Lark kB", "write", "llguidance", "cached"],
        (compile_row(*case) for case in cases),
    )


if __name__ == "__main__":
    main()
