"""Contenders take turns, and each is given the least CPU time of its rounds."""

import gc
import time


def race(contenders, rounds, expected=None, least=0.02):
    """Seconds for one run of each contender. One whose result is not `expected` is not timed, and gets None."""
    times, repeats = {}, {}
    for name, run in contenders.items():
        read = run()
        times[name] = None
        if expected is None or not expected.differences(read()):
            times[name] = _seconds(run, 1)
            repeats[name] = max(1, int(least / max(times[name], 1e-6)))
    for _ in range(rounds):
        for name, count in repeats.items():
            times[name] = min(times[name], _seconds(contenders[name], count))
    return times


def _seconds(run, count):
    gc.collect()
    start = time.process_time()
    for _ in range(count):
        run()
    return (time.process_time() - start) / count


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
