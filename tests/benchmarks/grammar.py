"""What a grammar costs: its size, the time to compile it, and the time for each token's mask.

Run it with `tests/pipeline/vllm/run --benchmark`. It needs xgrammar, llguidance and SmolLM2's tokenizer.
"""

import time
from importlib.metadata import version

import llguidance
import llguidance.hf
import xgrammar

from pipeline import grammar
from tests.benchmarks.timing import table
from tests.pipeline.grammar.engine import WRITERS, tool, xml
from tests.pipeline.vllm.tokenizer import MARKERS, load

ROUNDS = 5
SETTINGS = [("qwen3-xml", "reasoning"), ("hermes", "reasoning"), ("auto", "reasoning"), ("auto", "unknown")]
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


def lark(tools, **options):
    return grammar.lark(tools, tokens=MARKERS, **options)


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


def compile_row(count, keys, dialect, start):
    tools, cells = tools_of(count, keys), []
    for notation in (grammar.gbnf, lark):
        text = notation(tools, dialect=dialect, start=start)
        seconds = least(lambda notation=notation: notation(tools, dialect=dialect, start=start))
        cells += [f"{len(text) / 1000:.0f}", f"{seconds * 1000:.0f}"]
        for engine in (engine for engine, its in ENGINES.values() if its is notation):
            cells.append(f"{least(lambda engine=engine, text=text: engine(text).step(100)) * 1000:.0f}")
    return [f"{count} × {keys}; {dialect}, {start}", *cells]


def mask_time(engine, notation, dialect, start, before, text):
    """Mean microseconds for a token of `text`, each round with a matcher that has seen only `before`."""
    tools = [tool("write", ["text"], text={"type": "string"}, mode={"type": "integer"}), *tools_of(4, 6)]
    # Markers go in pieces, which every engine takes anywhere.
    lead, tokens = (load(markers=False).encode(part, add_special_tokens=False) for part in (before, text))
    times = []
    for _ in range(ROUNDS):
        loaded = engine(notation(tools, dialect=dialect, start=start))
        accepted = all(map(loaded.step, lead))
        begin = time.process_time()
        accepted &= all(map(loaded.step, tokens))
        times.append(time.process_time() - begin)
        if not accepted:
            raise RuntimeError(f"{engine.__name__} refused the text")
    return min(times) / len(tokens) * 1e6


def free_texts():
    for dialect, start in SETTINGS:
        yield f"reasoning; {dialect}, {start}", dialect, start, "", PROSE * 10
    for name, text in {"prose": PROSE * 10, "code": CODE * 10}.items():
        for dialect, start in SETTINGS:
            before, inside, _ = WRITERS.get(dialect, xml)("write", {"text": f"§{text}§"}).split("§")
            yield f"{name} in a string; {dialect}, {start}", dialect, start, f"Go.\n</think>\n\n{before}", inside


def main():
    print(f"xgrammar {version('xgrammar')}, llguidance {version('llguidance')}, {len(TOKENIZER)} tokens")
    table(
        "Mask and accept, CPU µs a token",
        ["Free text; dialect, start", *ENGINES],
        ([name, *(f"{mask_time(*each, *case):.0f}" for each in ENGINES.values())] for name, *case in free_texts()),
    )
    table(
        "Compiling, CPU ms",
        [
            "Tools × keys; dialect, start",
            "GBNF kB",
            "write",
            "xgrammar",
            "llguidance",
            "Lark kB",
            "write",
            "llguidance",
        ],
        [compile_row(40, 6, *each) for each in SETTINGS] + [compile_row(1, n, *SETTINGS[0]) for n in (6, 8, 64)],
    )


if __name__ == "__main__":
    main()
