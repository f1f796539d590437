"""The service of service.c, in Python."""

import json
import sys
import time


def handle(depth: int) -> int:
    if depth > 0:
        return handle(depth - 1) + 1
    return len(json.dumps(sorted(str(index * 7919 % 1000) for index in range(100))))


work, pause, rounds = map(int, sys.argv[1:])
for _ in range(rounds):
    end = time.monotonic() + work / 1000
    while time.monotonic() < end:
        handle(20)
    time.sleep(pause / 1000)
