"""Draws replay.svg: the view of `unbraid replay`, at the end of its sample."""

import io
import json
from pathlib import Path

from rich.console import Console

import pipeline
from pipeline.cli.trace import Trace
from pipeline.cli.view import render

sample = Path(pipeline.__file__).parent / "cli" / "sample"
text, trace = (sample / "output.txt").read_text(), Trace()
parser = pipeline.Parser(tools=json.loads((sample / "tools.json").read_text()), start="reasoning")
for start in range(0, len(text), 4):
    trace.add(text[start : start + 4], parser.feed(text[start : start + 4]))
trace.add(pipeline.Finish(), parser.finish())

console = Console(file=io.StringIO(), record=True, width=88, color_system="truecolor")
console.print(render(trace, console, fit=False))
console.save_svg(str(Path(__file__).with_name("replay.svg")), title="unbraid replay")
