"""The stopwatch that both sides use. Each case runs in a process of its own: `python FILE CASE ARGUMENT...`."""

import json
import sys
import time


def best_rate(call, work=1, seconds=0.5, rounds=3):
    """Units of work a second: the best of a few rounds, after one to warm up."""
    rates = []
    for _ in range(rounds + 1):
        count, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            call()
            count += 1
        rates.append(work * count / elapsed)
    return max(rates[1:])


def serve(cases):
    name, *arguments = sys.argv[1:]
    print(json.dumps(cases[name](*(int(each) if each.isdigit() else each for each in arguments))))
