import socket
import subprocess

import pytest


@pytest.fixture
def folder(tmp_path):
    """The agent's working folder. Its parent is the agent's home."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "agents must not reach other hosts: use `run`"
    folder = tmp_path / "work"
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    (folder / "note.txt").write_text("marmalade\n")
    return folder
