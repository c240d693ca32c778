"""The `unbraid` command. Private."""

from importlib import import_module

import click

from stages import base

_COMMANDS = ("parse", "replay", "dialects", "grammar", "serve", "doctor")
_BUILD = "pure Python" if base.__file__.endswith(".py") else "compiled"


class _Commands(click.Group):
    """Each command is `command` in the module of its name, which is imported only if it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"pipeline.cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="unbraid", message=f"%(prog)s %(version)s, {_BUILD}")
def main() -> None:
    """Split a model's output into reasoning, content and tool calls."""
