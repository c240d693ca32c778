"""The id that a call gets, unless its family needs another kind."""

import os
import random
from typing import Final

_RANDOM: Final = random.Random()  # ids need only differ. This makes no system call, and no program's seed repeats it
_bits: Final = _RANDOM.getrandbits
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RANDOM.seed)


def random_id() -> str:
    return "call_" + _bits(96).to_bytes(12, "big").hex()


def random_text(alphabet: str, length: int) -> str:
    return "".join(_RANDOM.choices(alphabet, k=length))
