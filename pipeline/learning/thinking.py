"""Learns the markers around reasoning, as rendered text: an opener and a closer."""

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches

from pipeline.learning.errors import Refused
from pipeline.learning.markup import atoms, back, between, first_atom, front, holds, is_token, last_atom, partner
from pipeline.learning.probe import CALL, Probe
from pipeline.learning.sentinels import ASKED, LATER, SAID, THOUGHT, before_call

_THINKING = re.compile("think|thought|reason", re.IGNORECASE)
_SPLIT_AT = re.compile(r"""(?:split|partition)\(\s*(?:'([^'\\]+)'|"([^"\\]+)")""")


def think_markers(probe: Probe, answer_closer: str, lead: str) -> tuple[str, str] | None:
    """`lead` is what stands before a call's name or first key."""
    if probe.writes_reasoning():
        closer = _closer(probe, answer_closer, lead)
        return _opener(probe, closer), closer
    plain_turns = [probe.written(said=SAID), probe.written(calls=[CALL])]
    for opener, closer in _unwritten(probe):
        if not all(holds(turn, opener) and not holds(turn, closer) for turn in plain_turns):  # or it is a header
            return opener, closer
    return None


def _closer(probe: Probe, answer_closer: str, lead: str) -> str:
    """What follows reasoning whether an answer or a call comes next. Many templates write it before only one."""
    said, called = probe.turn(THOUGHT, SAID), probe.turn(THOUGHT, calls=[CALL])
    to_answer, to_call = between(between(said, "", SAID), THOUGHT), between(before_call(called), THOUGHT)
    if shared := front(to_answer, to_call)[0]:
        closer = shared
    elif THOUGHT in said:
        closer = back(to_answer, between(probe.answer, "", SAID))[0].strip() or to_answer
    else:
        closer = back(to_call, lead)[0].strip() or first_atom(to_call)
    if answer_closer.strip():  # the answer's opener may follow in every turn
        closer = closer.removesuffix(partner(answer_closer, closer)).strip() or closer
    if not closer.strip():
        raise Refused("nothing marks the end of the reasoning")
    return closer.strip()


def _opener(probe: Probe, closer: str) -> str:
    """The model writes it, or the prompt does. If every turn has the closer, the end of the prompt will do."""
    written = probe.written(THOUGHT, SAID)
    header, own = probe.cut(written if THOUGHT in written else probe.written(THOUGHT, calls=[CALL]))
    only_in_prompt = front(probe.opening, probe.written(said=SAID))[1]
    opener = between(own, "", THOUGHT).strip() or partner(closer, header) or only_in_prompt.strip()
    if not (opener or holds(probe.answer, closer)):
        raise Refused("nothing marks the start of the reasoning")
    return opener or last_atom(header)


def _unwritten(probe: Probe) -> Iterator[tuple[str, str]]:
    """A template may never write reasoning, and still show its markers."""
    source = probe.template.source
    tokens = [atom for atom in dict.fromkeys(atoms(source.replace("\\n", " "))) if is_token(atom)][:200]

    # It cuts a block out of past answers.
    for closer in list(dict.fromkeys(single or double for single, double in _SPLIT_AT.findall(source)))[:8]:
        others = [token for token in tokens if token != closer]
        opener = closer.replace("/", "", 1) if "/" in closer else "".join(get_close_matches(closer, others, 1))
        past = probe.written("", opener + THOUGHT + closer + SAID, (), probe.style.user(LATER))
        if opener and SAID in past and THOUGHT not in past:
            yield opener, closer

    # It writes an empty block to switch thinking off, or has a pair of tags that say what they are.
    unthinking = ""
    with suppress(Refused):
        unthinking = probe.render([], thinks=False, add_generation_prompt=True).rpartition(ASKED)[2]
    for opener, closer in ((token.replace("/", "", 1), token) for token in tokens if "/" in token[1:3]):
        is_switch = holds(unthinking, opener + closer) and not holds(probe.opening, closer)
        if is_switch or (_THINKING.search(closer) and opener in source):
            yield opener, closer

    # Its prompt opens such a tag.
    if (tag := re.fullmatch(r"<(?!no)([\w:]+)>", last_atom(probe.opening))) and _THINKING.search(tag[1]):
        yield tag[0], f"</{tag[1]}>"
