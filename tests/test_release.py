"""What must be true of the repository at a release."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_version_is_the_newest_in_the_changelog():
    versions = re.findall(r"^## (.*)", page("changelog.md"), re.MULTILINE)
    assert versions[0] == PROJECT["project"]["version"]
    assert versions == sorted(set(versions), key=lambda version: [*map(int, version.split("."))], reverse=True)


@pytest.mark.parametrize("marker", [line.split(":")[0] for line in PROJECT["tool"]["pytest"]["ini_options"]["markers"]])
def test_a_marked_suite_has_a_documented_command_that_runs_it(marker):
    [command] = re.findall(rf"^\| `{marker}` \| `(tests/\S+)`", page("architecture.md"), re.MULTILINE)
    assert f"-m {marker}" in (ROOT / command).read_text(encoding="utf-8")
