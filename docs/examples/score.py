"""Scores a JSONL file whose rows have `text`, `tools` and the `expected` calls: `python score.py outputs.jsonl`."""

import json
import sys
from collections import Counter

import pipeline


def score(path: str) -> None:
    right = rows = 0
    notes: Counter[str] = Counter()
    with open(path, encoding="utf-8-sig") as lines:
        for line in filter(str.strip, lines):
            row = json.loads(line)
            message = pipeline.parse(row["text"], tools=row["tools"], finish=row.get("finish"))
            calls = [{"name": call.name, "arguments": call.parsed_arguments} for call in message.tool_calls]
            rows += 1
            right += calls == row["expected"]
            notes.update(note.kind for note in message.notes)
    print(f"{right} of {rows} right; notes: {dict(notes)}")


if __name__ == "__main__":
    score(sys.argv[1])
