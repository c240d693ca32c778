"""What the modules that may be compiled need to tell the compiler, and why they are written as they are.

mypyc compiles the modules that `.build/compile.py` lists. They are plain Python, and bend for it in four ways.

- Classes are plain. Those of attrs and msgspec, `cached_property` and protocols are as slow compiled as not.
- Constants are `Final`, or each use would look them up by name.
- A stage adds to its runner's list, and builds none of its own. For a plain delta there is no list at all.
- An argument that we check ourselves is `Any`, or the compiler's error would come before ours.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr as mypyc_attr
else:

    def mypyc_attr(**_):
        """It speaks only to the compiler, so nothing need be installed for it."""
        return lambda cls: cls
