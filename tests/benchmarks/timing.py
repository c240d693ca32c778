"""Contenders take turns, and each is given the least CPU time of its rounds."""

import gc
import signal
import time

PATIENCE = 40  # a contender is stopped at this many times the first one's time, or at 2 seconds if that is later


class _TooSlow(BaseException):
    pass


def _stop(signal_number, frame):
    raise _TooSlow


def race(contenders, rounds, is_right=None, least=0.01, most=0.4):
    """Seconds for one run of each contender, or "wrong" if its result fails `is_right`, or "slow" if it was stopped.

    A turn repeats a short run for `least` seconds. A contender has no more turns once it has had `most` seconds.
    """
    times, spent = {}, {}
    signal.signal(signal.SIGALRM, _stop)
    for name, run in contenders.items():
        if spent and is_right:
            signal.setitimer(signal.ITIMER_REAL, max(2, PATIENCE * min(spent.values())))
        try:
            seconds, read = _time(run, 1)
        except* _TooSlow:
            seconds = read = None
        signal.setitimer(signal.ITIMER_REAL, 0)
        if seconds is None or (is_right and not is_right(read())):
            times[name] = "slow" if seconds is None else "wrong"
        else:
            times[name] = spent[name] = seconds
    for _ in range(rounds):
        for name in (name for name in spent if spent[name] < most):
            count = max(1, int(least / max(times[name], 1e-6)))
            seconds, _ = _time(contenders[name], count)
            times[name], spent[name] = min(times[name], seconds), spent[name] + seconds * count
    return times


def _time(run, count):
    gc.collect()
    start = time.process_time()
    for _ in range(count):
        result = run()
    return (time.process_time() - start) / count, result


def table(title, header, rows):
    """Print rows as Markdown while they are measured, and return them."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}", flush=True)
    return [print(f"| {' | '.join(row)} |", flush=True) or row for row in rows]
