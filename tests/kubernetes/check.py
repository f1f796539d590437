#!/usr/bin/env python3
"""Lists the series in the bodies of Pyroscope's push requests, and checks those of run.sh's pods."""

import gzip
import sys
from pathlib import Path


def fields(message, wanted):
    """The contents of a protobuf message's fields of one number. Integers are skipped."""
    position = 0

    def varint():
        nonlocal position
        value = shift = 0
        while True:
            byte = message[position]
            position, value, shift = position + 1, value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    while position < len(message):
        key, length = varint(), varint()
        if key & 7 == 2:
            if key >> 3 == wanted:
                yield message[position : position + length]
            position += length


KEYS = ["namespace", "pod_name", "container_name", "service_name"]
named = set()
for path in sys.argv[1:]:
    for series in fields(Path(path).read_bytes(), 1):
        labels = {next(fields(it, 1)).decode(): next(fields(it, 2)).decode() for it in fields(series, 1)}
        profiles = [gzip.decompress(next(fields(sample, 1))) for sample in fields(series, 2)]
        names = " ".join(labels.get(key, "-") for key in KEYS)
        print(names, labels.get("pod_uid", "-"))
        if "pod_uid" not in labels:
            sys.exit("that series is of no pod, so --include should have left it out")
        if any(b"both" in fields(profile, 6) for profile in profiles):
            named.add(names)

# The kubelet adds the node's name to that of a static pod.
expected = {"shop web-0-node my-app my-app", "billing ledger-node worker worker"}
if named != expected:
    sys.exit(f"expected named stacks of {expected}, and got those of {named}")
