"""Whether a sentence goes on from a marker or a call, which shows that the model is talking about it."""

import re

LONGEST = 200  # characters that are looked at

_PUNCTUATION = ",.;:!?…，。、；：！？،।"
_LOWER_CASE = "[a-zß-öø-ÿα-ωа-я]"
CASELESS = r"[\u0590-\u1cff\u3040-\ud7af]"  # the letters of scripts such as Arabic, Devanagari and Chinese


_SPACE = r"[ \xa0]{1,2}+(?:[—–(][ ]?|-[ ]|-\Z)?"
_MORE_WORDS = r"(?: [\w']++){2}|"  # so many need no punctuation


def _pattern(marks: str, start: str, more_words: str = "") -> re.Pattern[str]:
    """Group 1 or 2 matches where the text ends before it can be told."""
    words = rf"{start}\w*+(?![=<({{])(?:{more_words}[^\n{_PUNCTUATION}]*+(?:[{_PUNCTUATION}]|(\Z)))"
    return re.compile(rf"[*_\]]{{0,3}}+(?:[{marks}]|{words}|((?:{_SPACE})?\Z))")


_ANYWHERE = _pattern(",.?:)，。", rf"{_SPACE}(?:{_LOWER_CASE}|{CASELESS})", _MORE_WORDS)
_IN_A_SENTENCE = _pattern(_PUNCTUATION + ")", rf"(?:{_SPACE}{_LOWER_CASE}|(?:{_SPACE})?{CASELESS})", _MORE_WORDS)
_AFTER_A_CLOSER = _pattern(",.?:)，。", _SPACE + _LOWER_CASE)


def goes_on(after: str, complete: bool, in_sentence: bool = False, may_start_answer: bool = False) -> bool | None:
    """A sentence goes on if a comma or full stop comes next, or a space and lower-case words up to some punctuation.

    More counts as going on if the thing stands `in_sentence`, and less if it `may_start_answer`.
    None means that it is too early to tell, which never happens if the text `after` is `complete`.
    """
    pattern = _AFTER_A_CLOSER if may_start_answer else _IN_A_SENTENCE if in_sentence else _ANYWHERE
    match = pattern.match(after, 0, LONGEST)
    if match is None or match.lastindex is None:
        return match is not None
    return True if len(after) >= LONGEST else False if complete else None
