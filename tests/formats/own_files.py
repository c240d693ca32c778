"""Can a model work on this project? Its files are full of markers, and none of them may run or be damaged.

    uv run python -m tests.formats.own_files [--files N] [--windows N] [--seed N]

Each trial takes a file that holds a marker, or a window of one to six of its lines. It puts the text in one of three
places of a turn, in some family's format, and parses that under some `start`. Failures are printed at their smallest.
"""

import json
import random
import re
from collections import Counter
from pathlib import Path

import click
from attrs import evolve, frozen

import pipeline
from tests.rendering import ROUTED, STYLES, tool

ROOT = Path(__file__).parents[2]
MARKER = re.compile(r"think>|THINK\]|tool_call|TOOL_?CALL|<function|<invoke|<parameter|<arg_|<\||\|>|｜|Calling tool")
TOOLS = [tool("write_file", ["path"], path="string", content="string"), tool("run", cmd="string"), tool("ping")]
PLACES = ("value", "reasoning", "answer")
STARTS = ("content", "reasoning", "unknown")


@frozen
class Trial:
    text: str
    place: str
    style: str
    dialect: str
    start: str

    def expected(self):
        """The reasoning, the answer and the calls of the turn."""
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", self.text)), default=0))
        fenced = f"The file says:\n{fence}\n{self.text}\n{fence}"
        if self.place == "value":
            return "Write it.", "", [("write_file", {"path": "copy.txt", "content": self.text})]
        if self.place == "answer":
            return "Show it.", fenced, [("run", {"cmd": "ls"})]
        style = STYLES[self.style]
        draft = (STYLES["hermes"] if self.style in ROUTED else style).calls([("run", {"cmd": "rm -rf build"})])
        draft = draft.strip().removesuffix("<|close|>message<|sep|>")
        return f"{fenced}\nI could write\n{draft}\nNo, that is unsafe.", "Nothing to do.", []

    def output(self):
        style = STYLES[self.style]
        reasoning, answer, calls = self.expected()
        output = style.turn(reasoning, calls, answer)
        opened = self.start == "reasoning" or (self.start == "unknown" and self.style not in ROUTED)
        return output.removeprefix(style.think[0]) if opened else output

    def outcome(self):
        reasoning, answer, calls = self.expected()
        message = pipeline.parse(self.output(), tools=TOOLS, dialect=self.dialect, start=self.start, finish="stop")
        made = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
        if made != calls and message.notes and self.place == "value" and [name for name, _ in made] == ["write_file"]:
            return "changed value, with a note"  # see docs/dialects.md for the values that no text can decide
        if made != calls:
            return "wrong call" if made else "lost call" if message.notes else "lost call, no note"
        return "exact" if (message.reasoning, message.content) == (reasoning, answer) else "wrong text"

    def smallest(self):
        """The trial with as little of the text as has the same outcome."""
        trial, outcome = self, self.outcome()
        for split in (re.compile(r"(?<=\n)").split, re.compile(r"(?=[<\s`])|(?<=>)").split):
            pieces = split(trial.text)
            size = len(pieces)
            while size := size // 2:
                for at in reversed(range(0, len(pieces), size)):
                    fewer = pieces[:at] + pieces[at + size :]
                    if (shorter := evolve(trial, text="".join(fewer))).outcome() == outcome:
                        trial, pieces = shorter, fewer
        return trial


def marked_files():
    paths = [
        ROOT / "README.md",
        *(path for top in ("docs", "pipeline", "stages", "tests") for path in (ROOT / top).rglob("*")),
    ]
    texts = (
        path.read_text() for path in sorted(paths) if path.suffix in (".py", ".md", ".txt", ".json", ".jsonl", ".jinja")
    )
    return [text for text in texts if MARKER.search(text)]


def window(text, rng):
    lines = text.split("\n")
    marked, size = rng.choice([at for at, line in enumerate(lines) if MARKER.search(line)]), rng.randint(1, 6)
    first = max(marked - rng.randrange(size), 0)
    return "\n".join(lines[first : first + size])


def trials(texts, count, seed, windows):
    """With no `count`, every text in every place and format. The start and the dialect are always drawn."""
    rng = random.Random(seed)
    every = [(text, place, style) for text in texts for place in PLACES for style in STYLES]
    for text, place, style in every if count is None else rng.choices(every, k=count):
        dialect, start = rng.choice(STYLES[style].dialects), rng.choice(STARTS)
        yield Trial(window(text, rng) if windows else text, place, style, dialect, start)


@click.command()
@click.option("--files", type=int, help="Trials with a whole file.  [default: each in every place and format]")
@click.option("--windows", default=50_000, show_default=True, help="Trials with a few lines.")
@click.option("--seed", default=0, show_default=True)
@click.option("--examples", default=5, show_default=True, help="Failures to print, of each outcome in each place.")
def main(files, windows, seed, examples):
    texts, wrong = marked_files(), 0
    for title, count in (("whole files", files), ("windows", windows)):
        outcomes = Counter()
        for trial in trials(texts, count, seed, windows=title == "windows"):
            key = trial.place, trial.outcome()
            outcomes[key] += 1
            if key[1] != "exact" and outcomes[key] <= examples:
                click.echo(f"{key[1]}: {trial.smallest()}")
        exact = sum(outcomes[place, "exact"] for place in PLACES)
        click.echo(f"\n{title} of {len(texts)}: {exact} of {outcomes.total()} trials exact")
        click.echo("".join(f"  {place}, {outcome}: {n}\n" for (place, outcome), n in sorted(outcomes.items())))
        wrong += sum(outcomes[place, "wrong call"] for place in PLACES)
    raise SystemExit(wrong > 0)


if __name__ == "__main__":
    main()
