"""Serves one side of the comparisons, in whichever environment it is run. Requests and replies are lines of JSON."""

import gc
import importlib
import json
import os
import sys

from timing import Timed

opened = []


def call(function, *arguments):
    """Call `module.function`. What can be timed is kept, and its number and name are returned."""
    module, name = function.split(".")
    result = getattr(importlib.import_module(module), name)(*arguments)
    if not isinstance(result, Timed):
        return result
    opened.append(result)
    return len(opened) - 1, result.name


def rate(number, seconds):
    return opened[number].rate(seconds)


def clear():
    for each in opened:
        each.close()
    opened.clear()
    gc.collect(1)


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print banners
    for line in sys.stdin:
        verb, *arguments = json.loads(line)
        print(json.dumps({"call": call, "rate": rate, "clear": clear}[verb](*arguments)), file=replies, flush=True)
