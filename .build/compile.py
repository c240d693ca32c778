"""Compiles the hot modules with mypyc, in place. The wheel's build runs it in a copy of the source.

The source is the same either way: `stages/compiler.py` says where it bends for the compiler.
"""

import ast
import re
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
    "stages/debris.py",
    "stages/deferral/_[!_]*.py",
    "stages/ids.py",
    "stages/mentions.py",
    "stages/merger.py",
    "stages/options.py",
    "stages/reports.py",
    "stages/scanner/_[!_]*.py",
    "stages/syntax/[!_]*.py",
    "stages/text.py",
    "stages/tool_calls.py",
    "stages/tools.py",
    "stages/values/[!_]*.py",
]
INTERPRETED = ["stages/syntax/patterns.py"]
BOUND = ["stages.events", "stages.items"]
# Nothing that these hold can lead back to a stream, so the garbage collector need not follow them.
ACYCLIC = {
    "stages/mentions.py": ["Setting"],
    "stages/reports.py": ["Marker", "CallSpan", "Opened", "Argument", "Attempt", "Key", "Piece"],
    "stages/scanner/_blocks.py": ["Blocks"],
    "stages/scanner/_buffer.py": ["Buffer"],
    "stages/scanner/_closing.py": ["Closing"],
    "stages/scanner/_endings.py": ["Ending"],
    "stages/scanner/_readings.py": ["Tag"],
}
CHECK = "import pipeline; assert pipeline.parse('<think>a</think>b').content == 'b'"


def keep_docstrings(path: Path) -> None:
    """mypyc drops them. Those of classes can be put back when the module is imported."""
    source = path.read_text(encoding="utf-8")
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef) and ast.get_docstring(node)]
    lines = [f"setattr({each.name}, '__doc__', {ast.get_docstring(each, clean=False)!r})\n" for each in classes]
    path.write_text(source + "".join(lines), encoding="utf-8")


def bind_classes(path: Path) -> None:
    """Compiled code looks up an interpreted class by name at each use. So functions get a constant for it instead."""
    source = path.read_text(encoding="utf-8")
    tree, lines = ast.parse(source), source.encode().splitlines(keepends=True)
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module in BOUND]
    classes = {each.name for node in imports for each in node.names if each.name[0].isupper()}
    hints = [getattr(node, field, None) for node in ast.walk(tree) for field in ("annotation", "returns")]
    in_hints = {node for hint in hints if hint for node in ast.walk(hint)}
    in_functions = {node for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) for node in ast.walk(each)}
    uses = [node for node in in_functions - in_hints if isinstance(node, ast.Name) and node.id in classes]
    for use in sorted(uses, key=lambda node: -node.col_offset):
        line = lines[use.lineno - 1]
        lines[use.lineno - 1] = line[: use.col_offset] + b"_bound_" + line[use.col_offset :]
    constants = [f"_bound_{name}: Final = {name}\n" for name in sorted({use.id for use in uses})]
    path.write_bytes(b"".join(lines) + "".join(["from typing import Final\n", *constants]).encode())


def mark_acyclic(path: Path) -> None:
    source = path.read_text(encoding="utf-8")
    for name in ACYCLIC.get(path.as_posix(), []):
        mark = "from stages.compiler import mypyc_attr\n@mypyc_attr(acyclic=True)\n"
        source = re.sub(rf"^(?=class {name}\b)", mark, source, flags=re.MULTILINE)
    path.write_text(source, encoding="utf-8")


def main() -> None:
    paths = [path for pattern in MODULES for path in sorted(Path().glob(pattern)) if path.as_posix() not in INTERPRETED]
    for path in paths:
        keep_docstrings(path)
        bind_classes(path)
        mark_acyclic(path)
    flags = ["--ignore-missing-imports", "--follow-imports=silent"]
    modules = mypycify([*flags, *map(str, paths)], opt_level="3", debug_level="0", group_name="stages._compiled")
    for module in modules:
        if "-Werror" in module.extra_compile_args:  # GCC or Clang
            # Warnings about generated code help nobody. With -w alone, looking for them takes a quarter of the time.
            more = ["-w", "-Wno-all", "-fvisibility=hidden", "-fno-plt"]
            module.extra_compile_args = [*module.extra_compile_args, *more]
    setup(name="unbraid", packages=[], ext_modules=modules, script_args=["-q", "build_ext", "--inplace"])
    subprocess.run([sys.executable, "-c", CHECK], check=True)


if __name__ == "__main__":
    main()
