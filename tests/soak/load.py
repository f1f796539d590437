"""The load of run.py: four workers and a parallel build, some of which it kills now and then.

It runs for as many seconds as its argument says, and then writes to load.json what it saw of them.
"""

import collections
import hashlib
import itertools
import json
import os
import pathlib
import resource
import signal
import subprocess
import sys
import threading
import time

HERE = pathlib.Path(__file__).parent
WORKERS = {
    "java": ["java", "-Xmx64m", "-cp", ".", "Worker", "words.txt"],
    "node": ["node", HERE / "worker.js", "words.txt"],
    "python": ["/usr/bin/python3", HERE / "worker.py", "words.txt"],
    "go": ["./worker", "words.txt"],
}
SOURCES = [HERE.parent / "programs" / f"{name}.c" for name in ("work", "waits", "files", "heap")]
BUILD = ["make", "-sB", "-j4", "CFLAGS=-O2", f"VPATH={SOURCES[0].parent}", *(f"{it.stem}.o" for it in SOURCES)]
SECONDS_BETWEEN_BUILDS = 10
SECONDS_BETWEEN_KILLS = 45

end = time.monotonic() + float(sys.argv[1])
running = {}
killed = set()
results = collections.defaultdict(collections.Counter)
failures = []


def run(name, command):
    """Returns whether the command succeeded. Any other end is a failure, unless it was killed here."""
    process = running[name] = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    for line in process.stdout:
        results[name][line.strip()] += 1
    if process.wait() != 0 and process not in killed:
        failures.append(f"{name} ended with {process.returncode}")
    return process.returncode == 0


def keep_running(name):
    while time.monotonic() < end and not failures:
        run(name, WORKERS[name])


def keep_building():
    while time.monotonic() < end:
        if run("build", BUILD):
            objects = b"".join(pathlib.Path(f"{it.stem}.o").read_bytes() for it in SOURCES)
            results["build"][hashlib.sha1(objects).hexdigest()] += 1
        time.sleep(max(0, min(SECONDS_BETWEEN_BUILDS, end - time.monotonic())))


def kill(name):
    killed.add(running[name])
    if running[name].poll() is None:
        os.killpg(running[name].pid, signal.SIGKILL)


threads = [threading.Thread(target=keep_running, args=[name]) for name in WORKERS]
threads.append(threading.Thread(target=keep_building))
for thread in threads:
    thread.start()
for name in itertools.cycle([*WORKERS, "build"]):
    time.sleep(max(0, min(SECONDS_BETWEEN_KILLS, end - time.monotonic())))
    if time.monotonic() >= end:
        break
    kill(name)
for name in WORKERS:
    kill(name)
for thread in threads:
    thread.join()

usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
seconds = sum(it.ru_utime + it.ru_stime for it in usages)
pathlib.Path("load.json").write_text(json.dumps({"results": results, "failures": failures, "cpu": seconds}))
