"""Finds a user's own object by its name, for the command line and the gateway's workers."""

import pkgutil
import sys
from typing import TypeVar

Loaded = TypeVar("Loaded")


def load(reference: str, kind: type[Loaded]) -> Loaded:
    """The object that `package.module:name` stands for. The current directory is searched too. Raises ValueError."""
    if ":" not in reference:
        raise ValueError(f"{reference!r} is not of the form package.module:name")
    if "" not in sys.path:
        sys.path.append("")  # last, so that a project's own `pipeline` or `stages` cannot hide ours
    try:
        found = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load {reference!r}: {error}") from None
    if not isinstance(found, kind):
        raise ValueError(f"{reference!r} is a {type(found).__name__}, and must be a {kind.__name__}")
    return found
