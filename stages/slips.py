"""Tells a slip in a call's tags from data, so that no markup is left in a key or a value that runs.

These are asked only where the tags are not in order. One slip changes one character or one tag, so it leaves at least
one half of a marker whole. That half is its *trace*.
"""

import re
from difflib import SequenceMatcher
from typing import Final

from stages.dialects.templates import escaped, pieces, spelt
from stages.mentions import leads_in
from stages.values.schema import Schema

_PLAIN_KEY: Final = re.compile(r"[\w.@$:/\[\]-]+")
_FROM_A_TAG: Final = re.compile(r"""["'<>=|\n]""")
_LAST_TAG: Final = re.compile(r"\S>\Z|</[^\s<]{0,40}\Z")
_ANY_CLOSER: Final = re.compile(r"</([^\s<>]+)>\Z")
_AFTER_STRING: Final = re.compile(r"""\}<[^<>\s]*call[^<>\s]*>|,(\w+):[<"]""")
_SUFFIX: Final = re.compile(r"(:\w+|)>")
_BEFORE_KEY: Final = re.compile(r"""\W*|<\w+(?: name)?=["']?""")
_KEY_TAG: Final = re.compile(r"</?[^<>\s]{0,16}(?:param|arg_)[^<>\n]{0,80}(?:>[\w.-]{1,64}(?=<))?")  # in any family
_VALUE_CLOSER: Final = re.compile(r"</[^<>\s]{0,16}(?:param|parameter|_value)>")
_NEXT_KEY: Final = re.compile(r"""\A\s*<(?:\w+(?: name)?=["']?)?([\w.-]+)""")
_INTO_VALUE: Final = re.compile(r"</[^<>\s]{0,16}_key[^<>\s]{0,40}>\s*<")  # the end of a key whose start is lost
_WORD: Final = re.compile(r"[\w.-]+(?![\w.-]*=)")
_NEAR: Final = 0.85  # the share of two markers' characters that a near miss has in common


def is_sound_key(key: str, schema: Schema) -> bool:
    """Whether a key is declared, or else holds nothing that its tag or its value could have left in it."""
    if key in schema.keys:
        return True
    return _PLAIN_KEY.fullmatch(key) is not None if schema.keys else _FROM_A_TAG.search(key) is None


def before_closer(text: str, closer: str, key: str, repairs: bool) -> str | None:
    """A value whose `closer` is missing, less a near miss of that or a closer named after its key.

    None means that it ends in something else like a tag or the end of a JSON string, which may be markup or data.
    """
    closer, body = spelt(closer, ""), text.rstrip()
    if repairs and body.endswith(f"</{key}>") and f"<{key}" not in body:
        return body[: -len(key) - 3]
    starts = [at for at in range(max(len(body) - len(closer) - 8, 0), len(body)) if body[at] == closer[0]]
    likeness, start = max([(SequenceMatcher(None, body[at:], closer).ratio(), at) for at in starts], default=(0.0, 0))
    if repairs and likeness >= _NEAR:
        return None if body.endswith(closer[0], 0, start) else body[:start]
    is_like_a_tag = _LAST_TAG.search(body[-100:]) or ends_like(body, (escaped(closer),))
    is_like_json = body.endswith(('",', '"}')) and body.count('"') == 1
    return None if is_like_a_tag or is_like_json else text


def ends_in_stray_closer(text: str) -> bool:
    """Whether text ends in a closing tag that it never opened."""
    closer = _ANY_CLOSER.search(text.rstrip()[-100:])
    return closer is not None and f"<{closer[1]}" not in text


def starts_like_a_key(text: str, key: str) -> bool:
    """Whether text starts with what is left of the marker template `key`."""
    first, _, rest = key.partition("{key}")
    line, first = "".join(text.lstrip()[:200].partition("\n")[0].split()), spelt(first, "")
    return _has_trace(line[: len(first) + 2], first) or any(each in line for each in _long_words(rest))


def starts_with_key(text: str, key: str) -> bool:
    """Whether a raw value starts by naming a key, as arguments in some other format would."""
    before, found, after = text[:200].partition(key)
    return bool(found) and _BEFORE_KEY.fullmatch(before) is not None and after.lstrip("\"'").startswith((":", "=", ">"))


def holds_key(text: str, own: str, keys: set[str]) -> bool:
    """Whether the value of the key `own` holds what is left of a tag for another, which nothing quotes or closes."""
    for name in (own, *keys) if "</" in text else ():  # a closer that is named after a key, and then the next key
        before, _, after = text.partition(f"</{name}>")
        if after and f"<{name}" not in before and not keys.isdisjoint(_NEXT_KEY.findall(after[:200])):
            return True
    start = max([closer.end() for closer in _VALUE_CLOSER.finditer(text)], default=0)
    return any(
        not keys.isdisjoint(_WORD.findall(tag[0]))
        or text.endswith(tuple(keys), 0, tag.start())
        or (index == 0 and _INTO_VALUE.match(text, tag.start()) is not None)
        for index, tag in enumerate(_KEY_TAG.finditer(text, start))
        if not leads_in(text[max(tag.start() - 2, 0) : tag.start()])
    )


def starts_like_its_rest(text: str, key: str) -> bool:
    """Whether a value starts with what is left of the end of its key's marker."""
    return text.lstrip().startswith("<") or any(
        _has_trace(text.lstrip()[: len(each) + 2], each) for each in _long_words(key.partition("{key}")[2])
    )


def ends_like(text: str, markers: tuple[str, ...]) -> bool:
    """Whether text ends in one of these marker templates, or in what is left of one."""
    spellings = [spelt(each, "") for each in markers]
    return any(_has_trace(text.rstrip()[-len(each) - 34 :], each) for each in spellings)


def has_swapped_quote(text: str, schema: Schema) -> bool:
    """Whether a raw string may have ended at its first `"`: the call's end or another key comes right after that."""
    after = _AFTER_STRING.match(text.partition('"')[2])
    return after is not None and (not after[1] or after[1] in schema.keys)


def has_odd_suffix(key: str) -> bool:
    """Whether one of the three tags around a key has more or less of the others' suffix, as when a bracket slips."""
    suffixes = sorted(set(_SUFFIX.findall(key)[-3:]))
    return len(suffixes) == 2 and suffixes[1].startswith(suffixes[0])


def _long_words(template: str) -> list[str]:
    return [text for kind, text in pieces(template) if kind == "text" and len(text) > 6]


def _has_trace(text: str, marker: str) -> bool:
    half = len(marker) // 2
    return marker[:half] in text or marker[half:] in text if half > 2 else marker in text
