"""Coverage-guided fuzzing of `tests.invariants`. The manual's architecture page has the command."""

import sys

import atheris

with atheris.instrument_imports(include=["stages", "pipeline"]):
    from stages.dialects import DIALECTS
    from tests.invariants import FRAGMENTS, TOOLS, TURNS, check

NAMES = ["auto"] * len(DIALECTS) + list(DIALECTS)


def one_input(data):
    """The bytes choose options, then edits to a well-formed turn, then where to cut it."""
    source = atheris.FuzzedDataProvider(data)
    pick = source.PickValueInList
    options = {
        "dialect": pick(NAMES),
        "start": pick(["content", "reasoning", "unknown"]),
        "stranded": pick(["keep", "run"]),
        "tools": pick([TOOLS, TOOLS, TOOLS, None]),
    }
    finish, text, chunk = pick(["stop", "length", None]), pick(["", *TURNS]), source.ConsumeIntInRange(2, 40)
    while source.remaining_bytes() and len(text) < 1500:
        start = source.ConsumeIntInRange(0, len(text))
        end = start + pick([0, 0, 0, 1, 2, 5, 12, 40, 2000])
        piece = pick(FRAGMENTS) if source.ConsumeIntInRange(0, 3) else source.ConsumeUnicode(3).replace("é", "")
        text = text[:start] + piece + text[end:]
    try:
        check([text[i : i + chunk] for i in range(0, len(text), chunk)], finish, **options)
    except Exception:
        print(ascii((text, chunk, finish, {**options, "tools": bool(options["tools"])})))
        raise


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
