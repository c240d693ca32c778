"""The build backend: hatchling, with the hot modules compiled where there is a C compiler.

An editable install is never compiled. `UNBRAID_COMPILE=0` asks for pure Python. With `UNBRAID_COMPILE=1`, a failure to
compile fails the build.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# mypyc compiles only what type-checks, so it is held to the version that is tested. It needs our imports' types too.
NEEDS = ["mypy~=2.5.0", "setuptools>=84", "attrs>=26.1", "msgspec>=0.23", "trio>=0.35"]


def is_wanted():
    asked = os.environ.get("UNBRAID_COMPILE", "")
    if asked not in ("", "0", "1"):
        raise ValueError(f"UNBRAID_COMPILE is {asked!r}: set it to 1 to compile, or to 0 for pure Python")
    if asked:
        return asked == "1"
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cl")[0]
    return sys.implementation.name == "cpython" and shutil.which(compiler) is not None


def get_requires_for_build_wheel(config_settings=None):
    return NEEDS if is_wanted() else []


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable" or not is_wanted():
            return
        self._scratch = tempfile.TemporaryDirectory()  # so that no compiled module ever shadows a source file
        work = Path(self._scratch.name)
        for package in ("pipeline", "stages"):
            shutil.copytree(Path(self.root, package), work / package)
        if subprocess.run([sys.executable, Path(self.root, ".build", "compile.py")], cwd=work).returncode:
            if os.environ.get("UNBRAID_COMPILE"):
                raise RuntimeError("unbraid could not be compiled, and UNBRAID_COMPILE=1 asks for that")
            self.app.display_warning("unbraid could not be compiled, and is installed as pure Python")
            return
        for path in work.rglob("*" + sysconfig.get_config_var("EXT_SUFFIX")):
            if (name := path.relative_to(work)).parts[0] != "build":
                build_data["force_include"][str(path)] = str(name)
        build_data.update(pure_python=False, infer_tag=True)
