"""Finds a think marker that is meant, passing over those that are quoted."""

import re

from stages.reading.choice import PREFIX, Choice, Tag

WINDOW = 60  # how far any reader looks back

_CLOSING = {"`": "`", '"': '"', "'": "'", "“": "”", "‘": "’", "「": "」"}
_APOSTROPHE = re.compile(r"(?<=\w)'(?=\w)")


def first_unquoted(
    markers: Choice[Tag], text: str, pos: int, end: int, finished: bool
) -> tuple[int, tuple[Tag, int] | None]:
    """Where the first unquoted marker starts, with its tag and length; or how far the text is sure to have none."""
    while (start := markers.find(text, pos, end)) >= 0:
        for option in markers.starting(text[start : min(start + PREFIX, end)]):
            if not finished and option.partial(text, start, end):
                return start, None
            if match := option.whole(text, start, end):
                closing = _closing_mark(text[max(0, start - WINDOW) : start])
                after = text[match.end() : min(match.end() + len(closing), end)]
                if closing and after == closing:
                    break
                if closing and closing.startswith(after) and not finished:
                    return start, None
                return start, (option.tag, match.end() - start)
        pos = start + 1
    return end, None


def _closing_mark(before: str) -> str:
    """If the text ends in a mark that opens a quotation, the mark that would close it."""
    mark = before[-1:]
    if mark not in _CLOSING:
        return ""
    if _CLOSING[mark] != mark:
        return _CLOSING[mark]
    line = before.rpartition("\n")[2]
    rest = line.rstrip(mark)
    if rest.endswith("\\"):  # inside a JSON string
        return "\\" + mark
    if not rest.strip():
        return "" if line.endswith("```") else mark  # three end a fenced block
    opens = rest[-1] in " \t([{=" or len(re.findall(f"{mark}+", _APOSTROPHE.sub("", rest))) % 2 == 0
    return mark if opens else ""
