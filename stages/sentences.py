"""Whether a sentence goes on from a marker or a call, which shows that the model is talking about it."""

import re

LONGEST = 200  # characters that are looked at

_PUNCTUATION = ",.;:!?…，。"
# Group 1 matches where the text ends before it can be told.
_GOES_ON = re.compile(
    rf"[,.?)，。]| [a-zß-öø-ÿα-ωа-я]\w*+(?![=<({{])[^\n{_PUNCTUATION}]*+(?:[{_PUNCTUATION}]|(\Z))|( ?\Z)"
)


def goes_on(after: str, complete: bool) -> bool | None:
    """A sentence goes on if a comma or full stop comes next, or a space and lower-case words up to some punctuation.

    None means that it is too early to tell, which never happens if the text `after` is `complete`.
    """
    match = _GOES_ON.match(after, 0, LONGEST)
    if match is None or match.lastindex is None:
        return match is not None
    return False if complete or len(after) >= LONGEST else None
