"""Keeps about 230 MB of small objects, drops large ones, and waits for the end of its input."""

import sys
import time

sessions = []


def remember(number):
    sessions.append(f"{number:0400}")


def parse():
    return len(sessions[-1] * 20)


# The profiler reads no frames until it has noticed the interpreter.
time.sleep(2)
for count in range(500_000):
    remember(count)
    parse()
    if count % 2000 == 0:
        time.sleep(0.002)
sys.stdin.read()
