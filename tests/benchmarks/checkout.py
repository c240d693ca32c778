"""Loads another checkout of unbraid beside this one, so that the two can take turns in one process."""

import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import click

import pipeline

against_option = click.option(
    "--against",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another checkout of unbraid, such as the last release, to time side by side.",
)


def libraries_with(against: Path | None) -> dict:
    """This checkout's `pipeline` and the other's, by the titles of their columns."""
    return {"unbraid": pipeline} | ({"before": _library_of(against.resolve())} if against else {})


def checkout_of(library) -> Path:
    return Path(library.__file__).parent.parent


def _library_of(checkout: Path) -> SimpleNamespace:
    """The public names of its `pipeline`."""
    if not (checkout / "pipeline" / "__init__.py").exists():
        raise click.BadParameter(f"{checkout} is not a checkout of unbraid")
    ours = _unload()
    sys.path.insert(0, str(checkout))
    try:
        module = import_module("pipeline")
        return SimpleNamespace(**{name: getattr(module, name) for name in (*module.__all__, "__file__")})
    finally:
        sys.path.pop(0)
        _unload()
        sys.modules.update(ours)


def _unload():
    names = [name for name in sys.modules if name.partition(".")[0] in ("pipeline", "stages")]
    return {name: sys.modules.pop(name) for name in names}
