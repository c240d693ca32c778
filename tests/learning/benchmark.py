"""How long learning takes, and refusing a template with no end: `uv run python -m tests.learning.benchmark`.

It needs the templates of `tests/formats/run-templates`. Each is timed once, as a server would meet it, after a first
template has loaded Jinja.
"""

import gc
import statistics
import time
from contextlib import suppress

from pipeline.learning import learn
from tests.formats.chat_templates import PATHS, source_of
from tests.learning.invented import WHOLE
from tests.learning.test_sandbox import GROWS, LOOPS


def milliseconds(source):
    gc.collect()  # what the templates before it left, which a server would not have
    start = time.process_time()
    with suppress(ValueError):
        learn(source)
    return 1000 * (time.process_time() - start)


def main():
    learn(WHOLE["heron"])
    for title, sources in (("real templates", {name: source_of(name) for name in PATHS}), ("endless", LOOPS | GROWS)):
        times = {name: milliseconds(source) for name, source in sources.items()}
        slowest = max(times, key=times.get)
        median = statistics.median(times.values())
        print(f"{len(times)} {title}: median {median:.0f} ms, at most {times[slowest]:.0f} ms ({slowest})")


if __name__ == "__main__":
    main()
