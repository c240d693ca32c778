"""Compiles the hot modules with mypyc, in place. The wheel's build runs it in a copy of the source.

The source is the same either way: `stages/compiler.py` says where it bends for the compiler.
"""

import ast
import subprocess
import sys
from pathlib import Path

from mypyc.build import mypycify
from setuptools import setup

# All that runs for each delta or call. Modules that define public functions, Structs or attrs classes stay interpreted,
# and so do those that run only once for a dialect, or only for a damaged call.
MODULES = [
    "pipeline/_jobs.py",
    "pipeline/_message.py",
    "pipeline/_plan.py",
    "pipeline/_runner.py",
    "pipeline/tokens/labels.py",
    "pipeline/tokens/reader.py",
    "pipeline/tokens/vocabulary.py",
    "stages/base.py",
    "stages/deferral/_[!_]*.py",
    "stages/mentions.py",
    "stages/merger.py",
    "stages/reports.py",
    "stages/scanner/_[!_]*.py",
    "stages/syntax/[!_]*.py",
    "stages/text.py",
    "stages/tool_calls.py",
    "stages/tools.py",
    "stages/values/[!_]*.py",
]
INTERPRETED = ["stages/syntax/patterns.py"]
CHECK = "import pipeline; assert pipeline.parse('<think>a</think>b').content == 'b'"


def keep_docstrings(path: Path) -> None:
    """mypyc drops them. Those of classes can be put back when the module is imported."""
    source = path.read_text(encoding="utf-8")
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef) and ast.get_docstring(node)]
    lines = [f"setattr({each.name}, '__doc__', {ast.get_docstring(each, clean=False)!r})\n" for each in classes]
    path.write_text(source + "".join(lines), encoding="utf-8")


def main() -> None:
    paths = [path for pattern in MODULES for path in sorted(Path().glob(pattern)) if path.as_posix() not in INTERPRETED]
    for path in paths:
        keep_docstrings(path)
    flags = ["--ignore-missing-imports", "--follow-imports=silent"]
    modules = mypycify([*flags, *map(str, paths)], opt_level="2", debug_level="0", group_name="stages._compiled")
    for module in modules:
        if "-Werror" in module.extra_compile_args:  # GCC or Clang. Warnings about generated code help nobody
            module.extra_compile_args = [*module.extra_compile_args, "-w", "-fvisibility=hidden", "-fno-plt"]
    setup(name="unbraid", packages=[], ext_modules=modules, script_args=["-q", "build_ext", "--inplace"])
    subprocess.run([sys.executable, "-c", CHECK], check=True)


if __name__ == "__main__":
    main()
