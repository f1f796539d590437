#!/usr/bin/python3
"""Records a mixed load with all modes at once, and checks that nothing is harmed or lost: run.py STACKREEL [SECONDS]

The load (load.py) is a JVM, Node.js, Python, Go and a parallel build. Meanwhile its processes are killed, a second
recorder attaches and gets SIGKILL each minute, and the disk of one output fills up. It needs root, and takes half
an hour by default. Everything runs in PID and mount namespaces of its own.
"""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time

HERE = pathlib.Path(__file__).resolve().parent
MODES = "--profile --offcpu --wall --locks --io --heap --memory --pmu --pmu-output pmu.json".split()
OUTPUTS = "-o small/lost.reel -o run.reel -o {view}.folded -o run.html --stats-json stats.json".split()
RATE = 99
# Caches fill in the first half of the run. In the second, memory may grow by this share.
MAX_GROWTH = 0.1


def shell(script):
    subprocess.run(script, shell=True, check=True)


def load(seconds):
    return ["/usr/bin/python3", HERE / "load.py", str(seconds)]


def read(name):
    return json.loads(pathlib.Path(name).read_text())


def resident_mib(pid):
    return int(pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def attach_and_kill(stackreel, recorder):
    (target,) = pathlib.Path(f"/proc/{recorder.pid}/task/{recorder.pid}/children").read_text().split()
    command = [stackreel, "record", *MODES, "--calls", "main.count", "--pid", target, "-d", "forever", "-o", "x.reel"]
    second = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    time.sleep(8)
    second.kill()
    return second.wait() == -9


def record(stackreel, seconds):
    """Returns the recorder's exit status and its memory over time, and whether each second one ran until killed."""
    with open("stderr.txt", "w") as errors:
        command = [stackreel, "record", *MODES, *OUTPUTS, "-F", str(RATE), "--", *load(seconds)]
        recorder = subprocess.Popen(command, stderr=errors)
    began, memory, attached = time.monotonic(), [], []
    for step in range(1, int(seconds // 60)):
        time.sleep(max(0, began + 60 * step - time.monotonic()))
        memory.append(resident_mib(recorder.pid))
        print(f"minute {step}: {memory[-1]} MiB", flush=True)
        attached.append(attach_and_kill(stackreel, recorder))
        if step == seconds // 120:
            shell("cat /dev/zero >small/rest 2>/dev/null || true")
    return recorder.wait(), memory, attached


def main(stackreel, seconds):
    shell(f"cat {HERE}/../programs/*.c >words.txt; javac -d . {HERE}/Worker.java; go build {HERE}/worker.go")
    shell("mkdir small; mount -t tmpfs -o size=512m none small")
    subprocess.run(load(15), check=True)
    bare = read("load.json")
    if bare["failures"] or len(bare["results"]) != 5:
        sys.exit(f"the load does not work even without a profiler: {bare}")
    status, memory, attached = record(stackreel, seconds)
    errors = pathlib.Path("stderr.txt").read_text()
    print(errors)
    profiled, stats = read("load.json"), read("stats.json")
    subprocess.run([stackreel, "replay", "run.reel", "-o", "{view}.again", "--format", "folded"], capture_output=True)
    cut_short = subprocess.run([stackreel, "replay", "small/lost.reel"], capture_output=True)

    on_cpu = stats["views"]["on-cpu"]
    counted = on_cpu["totals"]["cpu"] / 1e9 + on_cpu["lost"] / RATE
    print(f"{counted:.1f} s of CPU time were sampled or counted as lost, and the kernel says {profiled['cpu']:.1f} s")
    print("jobs done:", {name: sum(counts.values()) for name, counts in profiled["results"].items()})
    for name, view in stats["views"].items():
        print(f"{name}: {view['samples']} samples, {view['lost']} lost, {view['truncated']} truncated")

    def answers(run):
        return {name: set(counts) for name, counts in run["results"].items()}

    def replays_alike(path):
        return path.with_suffix(".again").read_bytes() == path.read_bytes()

    checks = {
        "every target gave the results that it gives alone": answers(profiled) == answers(bare),
        "no target ended unless it was killed": not profiled["failures"],
        "the CPU time adds up": abs(counted / profiled["cpu"] - 1) < 0.05,
        "memory is flat": memory[-1] <= (1 + MAX_GROWTH) * max(memory[: len(memory) // 2 + 1]),
        "each second recorder ran until it was killed": all(attached),
        "the full disk is reported": status == 1 and "small/lost.reel" in errors and "No space left" in errors,
        "the capture on the full disk opens": cut_short.returncode == 0,
        "the other capture replays to the same bytes": all(
            replays_alike(pathlib.Path(f"{view}.folded")) for view in stats["views"]
        ),
    }
    for claim, holds in checks.items():
        print("ok  " if holds else "FAIL", claim)
    return all(checks.values())


if os.getpid() != 1:
    os.execvp("unshare", ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", sys.executable, *sys.argv])
binary, length = os.path.abspath(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1800
folder = tempfile.mkdtemp(prefix="stackreel-soak-")
os.chdir(folder)
print(f"the outputs are in {folder}", flush=True)
sys.exit(0 if main(binary, length) else 1)
