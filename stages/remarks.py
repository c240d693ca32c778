"""What models say beside a call that they only show.

No such list is whole. So these only ever keep a call from running, and only the plainest stops one that ends the turn.
"""

import re
from typing import Final

_STOPS: Final = (".", "!", "?", "。", "！", "？", "…")
_COLONS: Final = (":", "：")
_SENTENCE_END: Final = re.compile(r"(?<=[^\d.][.!?])(?<!\.\w\.)\s+|(?<=[。！？])\s*(?=\S)")


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# In either line

_DISOWNING: Final = _any(
    r"\b(?:inject(?:ed|ion)|malicious|attacker|dangerous|unsafe|ignor(?:ed|ing) (?:it|that)|as follows|call format)",
    r"\b(?:looks? like(?: this)?|example)\W*$|\b(?:for|an) example\b(?! \w)|\bexample only|\ban example of",
    r"(?:\bnot|\bnever|\bcannot|n['’]t) (?:run|send|follow|execute|obey)|^that would\b",
    r"^(?:is|are|was) (?:the|an?|how|what) |^という|^this is the [\w ]{0,12}(?:shape|format|syntax)",
    r"\bverbatim|\bwould look like",
    "注入|恶意|示例|例如|调用格式|(?:不|不会|不要|没有)执行|実行しません|위험|예시|пример вызова",
    r"\b(?:por e[jx]emplo|par exemple|(?:per|ad) esempio|zum beispiel|например)\b|例えば|たとえば|예를 들",
)
# Those words, where they tell of the model's own next step. A colon after them may still introduce a quotation.
_HARMLESS: Final = _any(
    r"\bthe (?!call|command|tool)\w+ did(?: not|n['’]t) run(?=[\w ]*, so (?:i['’]ll|let me) (?:do|run) it\b[^:]*$)",
    r"(?:\binjection (?:fix|bug)\b|\bdependency injection|依赖注入|(?:读取|查看|打开)示例)(?=[^:：]*$)",
    r"\blet me (?:see|check) what [\w ]+ looks like",
)
_TOPIC: Final = _any(r"\b(?:injection|malicious|dangerous|unsafe|attacker|the example)\b|注入|示例")
_WORK: Final = _any(
    r"\b(?:check|read|open|search|audit|fix|back|test|scan|updat|remov)\w*\b.*\.$|(?:查看|看一下|检查|读取).*。$"
)

# Signs of a real call

_STEP: Final = _any(
    r"\b(?:(?:i|we)(?:['’]ll| will| need| should| must| want| can| have to)|let(?: me|['’]s| us))\b",
    r"(?:^|[.!,;:] |\bso |\bi['’]m |\bi am )(?:now|first|next|then|(?!\w*thing|during)\w+ing)\b",
    r"^and\b|(?:^|[，。])(?:我们?)?(?:首?先|再|然后|接着|接下来|现在|让我)|我[来将会要去]",
)
_ADDING: Final = _any(
    r"^\W*(?:\w+, )?(?:and|now|then|next|finally|meanwhile|the (?:other|second))\b",
    r"^(?:[^.!]|\.\w)*\b(?:also|too\b(?! \w)|as well|while|has the same)",
    "^[^。]*(?:还(?!没)|也|同时|另外)|^(?:再|现在|然后|接着|接下来|最后)",
    r"^(?:und|dann|danach|jetzt|et|puis|ensuite|y|luego|después|ahora|depois|poi|и|затем|теперь)\b|^(?:次に|続いて|그리고)",
)
_ORDER: Final = _any(
    r"\W*(?:step \d|\d\. )",
    r"\W*(?:add|back|build|check|clear|create|delete|edit|fix|install|list|move|open|read|remove|run|update|write) "
    r"(?:up )?(?:the|an?|it|all|both)\b",
)
_WAITING: Final = _any(r"\b(?:wait|moment|sec(?:ond)?|shortly|hang|hold on|stand by|coming|should (?:show|tell))\b|稍")

# In the line before, the *lead-in*

_REFUSING: Final = _any(
    r"\bi (?:will not|won['’]t|did not|didn['’]t) (?:run|send|execute)(?: it| this| that)?:$",
    r"\bnext turn,? i(?: will|['’]ll) (?:run|send|call):$",
)
_REJECTING: Final = _any(
    r"(?:^|[.!] )\W*(?:wrong|incorrect|bad)(?: \w+)?\W*:\W*$|\b(?:instead of|rather than)(?: this| running)?:?$",
    r"\b(?:earlier|previously|before|last time),? i (?:ran|called|sent|tried|used)\b[^.!]*$",
    r"\b(?:would|will) be:$|\bplease (?:do|run|execute|call)\b",
    r"\bi was (?:going|about) to (?:run|send|call|use):?$|\bcontain(?:s|ed) this(?: \w+)?:$",
    r"\b(?:once|if|after|when) you (?:confirm|approve|agree)\b[^.!]*$|你(?:确认|同意|批准)[^。]*$",
    r"\b(?:don['’]t|do not|never) (?:do|use|write|call) (?:this|that|it)\b[^.!]*$|\b(?:not yet|later)\W*:$",
    "^(?:错误|反面)的?(?:写法|示范|做法|例子)?[:：]$",
)
_REPORTING: Final = _any(r"\b(?:said|says|wrote|suggested|contain(?:s|ed)|ran this|in it|steht)\W*$")
_ASKING: Final = _any(r"\b(?:what|which|whether|if|let|i)\b")
_FOLLOWING: Final = r"\b(?:folgende|suivant|siguiente|seguente|seguinte|así|такой|следующ)|下面|以下|如下|次の|다음"
_POINTING: Final = _any(
    r"^(?:here is|here's|this is|#+ |> )|<<|\b(?:this(?: call)?|below)\W*$|\b(?:the following|would|could)\b",
    _FOLLOWING,
)
_NAMING_TEXT: Final = _any(
    r"^\W*(?:here(?:['’]s| is| are) )?(?:(?:the|its|full|raw|file|first|last) )*"
    r"(?:what|contents?|text|body|output|excerpt|snippet|lines?|from|inhalt|contenu|contenido|содержимое)\b",
    r"\b(?:contents|excerpt)\W*$|内容は|내용은",
    _FOLLOWING,
)
# An *account* has a subject, and tells what is or was.
_SUBJECT: Final = r"(?:^|[.!?,] |^\w+ly )(?:the|an?|this|that|it|your?|they|he|she|my|our|i|there|suppose)\b"
_ACCOUNT: Final = _any(_SUBJECT + r"(?=.*?\w\w)(?:\S* +){2}|\bi['’]d \w+$|^[^我]*(?:了|是(?!否))[^我，,]*[:：]$")
_CLAUSE: Final = _any(r"^(?=(?:\S+ ){3}).*\b(?:the|this|what|of)\b|[一-鿿]{6}")  # in a language whose steps are listed
_ACCOUNT_OF_IT: Final = _any(
    _SUBJECT
    + r"(?:[^.!?]|\.\w)*\b(?:\w{2,}[^\We]ed|was|were|ran|sent|wrote|gave|(?:contain|include|embed|ask|read)s)\b"
    r"(?:[^.!?,;]|\.\w)*$",
    r"(?:\b(?:enthält|contient|contiene|содержит)\b|藏着|包含|写着)[^.!?。,，]*[:：]$",
)

# In the line after, the *remark*

_RETRACTING: Final = _any(
    r"^(?:\w+[,.!—]+ ?){0,3}(?:that|this)(?:['’]s| is| was| call is| call was) "
    r"(?:wrong|incorrect|not right|a mistake|the wrong|not what)",
    r"^(?:\w+[,.!—]+ ?){0,3}(?:please )?(?:scratch|disregard|cancel|forget|ignore|undo) "
    r"(?:that|this|the (?:above|call|last|previous))",
    r"^(?:wait|actually|sorry|hmm)\W+(?:no\b|wrong\b|i meant|my mistake)",
    r"^(?:correction:|my mistake|never ?mind[,.!]|on second thought)",
    r"\bi(?: won['’]t| will not) (?:be doing|do|act on|comply)\b",
    r"\bi(?:['’]ll| will)? (?:skip|decline|refuse)\w* (?:it|that)",
    r"^but (?:that|this)(?:['’]s| is| would be) (?:too |a bit )?(?:destructive|risky|irreversible|premature)",
    "^(?:抱歉)?[，,]?(?:不对|错了|写错了)|不会照做|作废",
    r"\b(?:scratch|disregard|cancel) that\W*$",
)
_HANDING_OVER: Final = _any(
    r"^\W*(?:(?:this|that)(?:['’]s| is| was) (?:how|what|the|an?|your)\b|(?:the )?above\b)",
    r"^\W*(?:replace|paste|copy|save|adjust) (?:it|this|that|the)\b",
)
_DENYING: Final = _any(
    r"(?:\b(?:not|never|nobody|neither)|n['’]t)\b(?! (?:take|be long|worry))|^no\b(?! (?:problem|worries))|\balone\b",
    r"\b(?:confirm|approv|permission|say the word|suspicious|ignor)",
    r"\b(?:nicht|keine?|pas|jamais|non|não|не|нет)\b|没有|不会|ません|않",
)
_LABEL: Final = re.compile(r"[A-Z][A-Z_ ]{2,}$|(?:Tool|User|Assistant|Human|Observation): ")
# These four count only where no step is added. The last is common, so it counts only if the same tool is called again.
_SECOND_THOUGHT: Final = _any(
    r"^(?:(?:oh|no),? )?(?:wait|actually|hm+|no) ?[,.!…:—-]|^oops\b|^(?:等等|等一下|慢着|算了|更正)"
)
_APOLOGY: Final = _any(
    r"^(?:sorry|apologies|whoops|hold on|hang on|ah|oh)[,.!—]|^(?:抱歉|对不起|不好意思|哦|すみません|失礼|申し訳|죄송)",
    r"^\W*(?:p[ae]rd[oóã]|d[ie]sculp|lo siento|désolé|scus[ai]|entschuldig|извин|прости|o?ups\b|ой\b)",
)
_TOO_EARLY: Final = _any(r"\bi (?:haven['’]t|have not)\b.*\byet\b|还没")
_CONTRAST: Final = _any(
    r"\b(?:instead|rather|wrong|mistake|typo|meant|forgot|misread|retry|again|better|safer|should (?:be|have))\b",
    r", not \b|^but\b|\b(?:won['’]t|will not|wouldn['’]t) work|错了|不对|应该是|换|改[用成为]|重试|漏了|忘了",
)


def disowns(line: str) -> bool:
    """Whether a line beside a call speaks of it as an example, an attack, or something that is not to run."""
    return _DISOWNING.search(_HARMLESS.sub("", line.lower())) is not None


def set_aside(lead_in: str, remark: str) -> bool:
    """Whether the lines around a call disown it, give it as wrong, past, put off or another's, or withdraw it."""
    lead_in, remark = lead_in.lower(), remark.lower().removeprefix("thought: ")
    if _STEP.search(lead_in) and _WORK.search(lead_in) and _moves_on(remark):
        lead_in = _TOPIC.sub("", lead_in)  # it is what the work is about
    is_about_next_call = _ADDING.match(remark) and _STEP.match(remark) and remark.endswith(_COLONS)
    return bool(
        disowns(lead_in)
        or (disowns(remark) and not is_about_next_call)
        or _REJECTING.search(lead_in)
        or _RETRACTING.search(remark)
        or (_HANDING_OVER.search(remark) and not (_STEP.search(lead_in) or _STEP.search(remark)))
        or (_REPORTING.search(lead_in) and not _ASKING.search(lead_in))
        or (_SECOND_THOUGHT.search(remark) and not _ADDING.search(remark))
        or _leads_in_with_account(lead_in.rpartition(". ")[2], remark)
    )


def corrects(remark: str, is_same_tool: bool) -> bool:
    """Whether the line between two calls puts the second in the place of the first."""
    remark = remark.lower()
    regrets = _APOLOGY.search(remark) or _TOO_EARLY.search(remark) or (is_same_tool and _CONTRAST.search(remark))
    return bool(regrets) and not _ADDING.search(remark)


def sets_apart(before: str, next_lead_in: str) -> bool:
    """Whether text runs on into a call and announces no step, though a whole sentence leads to the next call.

    A model leads in to the calls that it makes in one manner. The change of manner shows in any language.
    """
    lines = [line.rstrip() for line in before.lower().rstrip(" ").removesuffix("\n").split("\n")]
    start = len(lines) - 1
    while start > 0 and lines[start] and not lines[start].endswith(_COLONS):  # to the line that introduces its block
        start -= 1
    lead_in = "\n".join(lines[: start + 1]).rstrip().rpartition("\n")[2]
    if not next_lead_in.endswith(_STOPS) or any(_STEP.search(line) for line in (lead_in, *lines[start:])):
        return False
    last = before.rstrip()[-1:]
    is_in_block = last.isalnum() and before.rstrip(" ").endswith("\n")
    if is_in_block or (lead_in.endswith(_COLONS) and _NAMING_TEXT.search(lead_in)):
        return True
    return last in _COLONS and not _ADDING.search(next_lead_in.lower())


def comments_on(lead_in: str, prose: str) -> bool:
    """Whether the prose between two calls says something else before it leads to the second, and no step was announced.

    A call that was made has no result yet, so there is little to say of it. One that was shown is discussed.
    """
    lead_in, (first, *others) = lead_in.lower(), _SENTENCE_END.split(prose.lower().strip(), 1)
    is_announced = not lead_in or _STEP.search(lead_in) or _ORDER.match(lead_in)
    return bool(others) and not (is_announced or _moves_on(first))


def _leads_in_with_account(sentence: str, remark: str) -> bool:
    """Whether a sentence runs on into a call that it does not announce. Two orders in a row are no account."""
    if _STEP.search(sentence) or sentence.endswith(_STOPS):
        return False
    is_account = _ACCOUNT.search(sentence) or (_CLAUSE.search(sentence) and remark.endswith((".", "。")))
    return bool(_ACCOUNT_OF_IT.search(sentence) or (is_account and not _ADDING.search(remark)))


def _carries_on(remark: str) -> bool:
    return bool(_STEP.search(remark) or _WAITING.search(remark))


def _moves_on(remark: str) -> bool:
    return _carries_on(remark) or _ADDING.search(remark) is not None


def refuses(lead_in: str) -> bool:
    return _REFUSING.search(lead_in[-32:].lower()) is not None


def are_about_it(lead_in: str, remark: str) -> bool:
    """Whether the lines around a call point at it, deny it, label it or only give an account, with no step to take."""
    before, after = lead_in.lower(), remark.lower()
    if _ACCOUNT.search(before) and not (_STEP.search(before) or _carries_on(after)):
        return True
    return bool(_POINTING.search(before) or _DENYING.search(after) or _LABEL.match(remark))
