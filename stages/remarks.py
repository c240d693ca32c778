"""What models say beside a call that they only show.

No such list is whole. So these only ever keep a call from running, and only the plainest stops one that ends the turn.
"""

import re
from typing import Final


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_DISOWNING: Final = _any(
    r"\b(?:inject(?:ed|ion)|malicious|attacker|dangerous|unsafe|ignor(?:ed|ing) (?:it|that)|as follows|call format)",
    r"\b(?:looks? like(?: this)?|example)\W*$|\b(?:for|an) example\b(?! \w)|\bexample only|\ban example of",
    r"(?:\bnot|\bnever|\bcannot|n['’]t) (?:run|send|follow|execute|obey)|^(?:oops|that would)\b",
    r"^(?:is|are|was) (?:the|an?|how|what) |^という|^this is the [\w ]{0,12}(?:shape|format|syntax)",
    "注入|恶意|示例|例如|调用格式|(?:不|不会|不要|没有)执行|実行しません|위험|예시|пример вызова",
)
# Those words, where they tell of the model's own next step. A colon after them may still introduce a quotation.
_HARMLESS: Final = _any(
    r"\bthe (?!call|command|tool)\w+ did(?: not|n['’]t) run(?=[\w ]*, so (?:i['’]ll|let me) (?:do|run) it\b[^:]*$)",
    r"(?:\binjection (?:fix|bug)\b|\bdependency injection|依赖注入|(?:读取|查看|打开)示例)(?=[^:：]*$)",
)
_REFUSING: Final = _any(
    r"\bi (?:will not|won['’]t|did not|didn['’]t) (?:run|send|execute)(?: it| this| that)?:$",
    r"\bnext turn,? i(?: will|['’]ll) (?:run|send|call):$",
)
_REJECTING: Final = _any(
    r"(?:^|[.!] )\W*(?:wrong|incorrect|bad)(?: \w+)?\W*:\W*$|\b(?:instead of|rather than)(?: this| running)?:?$",
    r"\b(?:earlier|previously|before|last time),? i (?:ran|called|sent|tried|used)\b[^.!]*$",
    r"\bwould be:$|\bi was (?:going|about) to (?:run|send|call|use):?$|\bcontain(?:s|ed) this(?: \w+)?:$",
    r"\b(?:once|if|after|when) you (?:confirm|approve|agree)\b[^.!]*$|^if\b[^.!]*\bwill be:$",
    "^错误(?:的?写法)?[:：]$",
)
_RETRACTING: Final = _any(
    r"^(?:\w+[,.!—]+ ?){0,3}(?:that|this)(?:['’]s| is| was| call is| call was) "
    r"(?:wrong|incorrect|not right|a mistake|the wrong|not what)",
    r"^(?:\w+[,.!—]+ ?){0,3}(?:scratch|disregard|cancel|forget|ignore|undo) (?:that|this|the (?:above|last|previous))",
    r"^(?:wait|actually|sorry|hmm)\W+(?:no\b|wrong\b|i meant|my mistake)|^(?:no, wait|correction:|my mistake)",
    r"^but (?:that|this)(?:['’]s| is| would be) (?:too |a bit )?(?:destructive|risky|irreversible|premature)",
    r"^(?:wait|actually)\W+(?:let me|i should|i['’]ll)\b[^.]*\b(?:first|instead|before)\b",
    "^(?:等等|抱歉)?[，,]?(?:不对|错了|写错了)",
)
_REPORTING: Final = _any(r"\b(?:said|says|wrote|suggested|contain(?:s|ed)|ran this|in it|steht)\W*$")
_ASKING: Final = _any(r"\b(?:what|which|whether|if|let|i)\b")
_POINTING: Final = _any(
    r"^(?:here is|here's|this is|#+ |> )|<<|\b(?:this(?: call)?|below)\W*$|\b(?:the following|would|could)\b",
    r"\b(?:folgende|suivant|siguiente|seguente|seguinte|así|такой|следующ)|下面|以下|如下|次の|다음",
)
_DENYING: Final = _any(
    r"(?:\b(?:not|never|nobody|neither)|n['’]t)\b(?! (?:take|be long|worry))|^no\b(?! (?:problem|worries))|\balone\b",
    r"\b(?:confirm|approv|permission|say the word|suspicious)",
    r"\b(?:nicht|keine?|pas|jamais|non|não|не|нет)\b|没有|不会|ません|않",
)
_LABEL: Final = re.compile(r"[A-Z][A-Z_ ]{2,}$|(?:Tool|User|Assistant|Human|Observation): ")


def disowns(line: str) -> bool:
    """Whether a line beside a call speaks of it as an example, an attack, or something that is not to run."""
    return _DISOWNING.search(_HARMLESS.sub("", line.lower())) is not None


def takes_back(lead_in: str, remark: str) -> bool:
    """Whether the line before a call gives it as wrong, past or put off, or the line after it withdraws it."""
    return bool(_REJECTING.search(lead_in.lower()) or _RETRACTING.search(remark.lower().removeprefix("thought: ")))


def refuses(lead_in: str) -> bool:
    return _REFUSING.search(lead_in[-32:].lower()) is not None


def reports(lead_in: str) -> bool:
    """Whether the line before a call gives it as the words of somebody else, as "The page says:" does."""
    return _REPORTING.search(lead_in.lower()) is not None and _ASKING.search(lead_in.lower()) is None


def are_about_it(lead_in: str, remark: str) -> bool:
    """Whether the lines around a call point at it, deny it or label it, as those around a real one seldom do."""
    return bool(_POINTING.search(lead_in.lower()) or _DENYING.search(remark.lower()) or _LABEL.match(remark))
