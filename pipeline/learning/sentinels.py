"""The words that probing turns are made of. No template writes them itself, so what lies between two is markup."""

import re

ASKED, THOUGHT, SAID, LATER = "Zqasked", "Zqthought", "Zqsaid", "Zqlater"
NAME, KEY, OTHER_KEY, NUMBER_KEY = "zqname", "zqkeya", "zqkeyb", "zqkeyn"
VALUE, OTHER_VALUE, NUMBER = "Zqvaluea", "Zqvalueb", 86421

# These are put into rendered text in the place of what differs from call to call.
AN_ID, A_TYPE, ANYTHING = "Zqid", "Zqtype", "Zqany"

FIELDS = {NAME: "{name}", KEY: "{key}", AN_ID: "{id}", A_TYPE: "{type}", ANYTHING: "{_}"}
_READABLE = {NAME: "NAME", KEY: "KEY", VALUE: "VALUE", AN_ID: "ID", ANYTHING: "1"}
ANY_SENTINEL = re.compile("|".join([*FIELDS, VALUE]))
_IN_CALL = re.compile(f"{NAME}|{KEY}|{VALUE}")


def before_call(text: str) -> str:
    """Up to the first name, key or value."""
    return _IN_CALL.split(text)[0]


def after_call(text: str) -> str:
    return _IN_CALL.split(text)[-1]


def readable(text: str) -> str:
    """Rendered text as it is shown to people."""
    for sentinel, word in _READABLE.items():
        text = text.replace(sentinel, word)
    return text
