"""Python programs whose stacks are known. The first argument picks one; it runs on 3.7 and later."""

import os
import sys
import threading
import time
import zlib

FOREVER = 3600


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def logged(function):
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Kiln:
    @logged
    def fire(self):
        def größe_名前_𐐀(item):
            spin(0.003)  # line: key
            return item

        return sorted(range(100), key=größe_名前_𐐀)  # line: sorted

    @staticmethod
    def batches():
        for _ in range(100):
            spin(0.002)
            yield


def squeeze():
    data, end = os.urandom(1 << 18), time.thread_time() + 0.2
    while time.thread_time() < end:
        zlib.compress(data)


def descend(depth):
    return descend(depth - 1) if depth else spin(0.2)


def mixed():
    Kiln().fire()
    for _ in Kiln.batches():
        pass
    squeeze()
    sys.setrecursionlimit(2000)
    descend(999)
    # Before 3.11, classes are sought in the process, so it must not end at once.
    time.sleep(0.3)


def churn():
    """Each function is freed before the next is made, mostly in the same place."""
    for number in range(1000, 1300):
        space = {"spin": spin}
        exec(compile(f"def made{number}(): spin(0.001)", f"made{number}.py", "exec"), space)
        space.pop(f"made{number}")()


def family():
    if os.fork() == 0:
        spin(0.2)
        os._exit(0)
    os.wait()
    os.execv(sys.argv[2], [sys.argv[2], __file__, "squeeze"])


def nap():
    time.sleep(FOREVER)


def start(count, name, target=nap):
    for _ in range(count):
        threading.Thread(target=target, name=name, daemon=True).start()


def ready():
    print("ready", flush=True)


def threads():
    start(int(sys.argv[2]), "schläfer")
    ready()
    spin(FOREVER)


def relay():
    """Each thread gets the stack and the state of the one before it."""
    for number in range(4):
        thread = threading.Thread(target=time.sleep, args=(0.3,), name=f"leg{number}")
        thread.start()
        thread.join()
        time.sleep(0.001)


def rename():
    """The main thread renames one that never runs again."""
    start(1, "before")
    input()
    threading.enumerate()[1].name = "after"
    nap()


def left():
    left_leaf()


def right():
    right_leaf()


def left_leaf():
    pass


def right_leaf():
    pass


class Restless:
    def __init__(self, is_warm):
        if is_warm:
            ready()
        while is_warm:
            left()
            right()


def restless():
    """Its frames change every few nanoseconds."""
    for turn in range(100):
        Restless(turn == 99)


def fitful():
    """It sleeps far longer than it runs."""
    for _ in range(30):
        spin(0.01)
        time.sleep(0.02)


def files():
    with open("written", "wb", buffering=0) as file:
        for _ in range(50):
            file.write(b"x")
    time.sleep(0.1)


def later():
    """On a busy machine, the profiler takes a while to recognise the interpreter."""
    time.sleep(0.5)
    files()


async def leaf():
    await asyncio.sleep(FOREVER)


def child(name):
    return asyncio.get_running_loop().create_task(leaf(), name=name)


async def directly():
    await child("awaited")


async def gathers():
    await asyncio.gather(child("gathered"), asyncio.gather(child("nested")))


async def waits():
    await asyncio.wait([child("waited"), child("waited")])


async def shields():
    await asyncio.shield(child("shielded"))


async def limits():
    await asyncio.wait_for(child("limited"), FOREVER)


async def groups():
    async with asyncio.TaskGroup() as group:
        group.create_task(leaf(), name="grouped")


async def completes():
    for answer in asyncio.as_completed([child("completed"), child("completed")]):
        await answer


async def completes_a_future():
    for answer in asyncio.as_completed([asyncio.get_running_loop().create_future()]):
        await answer


async def races():
    from asyncio.staggered import staggered_race

    await staggered_race([leaf], 0)


class Proxy:
    """An awaitable whose inside nothing but its own code knows."""

    def __init__(self, awaitable):
        self.inner = awaitable.__await__()

    def __await__(self):
        return self

    def __next__(self):
        return next(self.inner)


async def proxies():
    await Proxy(leaf())


async def relays():
    import compiled

    await compiled.Relay().relay(leaf)


async def cython_tree():
    import compiled

    inner = compiled.Relay().relay(lambda: child("inner"))
    await asyncio.gather(relays(), asyncio.create_task(inner, name="compiled"), proxies(), busy())


async def anyio_tree():
    import anyio

    async with anyio.create_task_group() as group:
        group.start_soon(leaf, name="grouped")
        group.start_soon(busy)


async def produce():
    await leaf()
    yield


async def iterates():
    async for _ in produce():
        pass


async def busy():
    await asyncio.sleep(0.1)
    ready()
    spin(FOREVER)


async def tree():
    parts = [directly, gathers, waits, shields, limits, iterates, completes, completes_a_future, races]
    parts += [groups] * hasattr(asyncio, "TaskGroup")
    await asyncio.gather(*(asyncio.create_task(part(), name=part.__name__) for part in [*parts, busy]))


async def many():
    held = [asyncio.create_task(leaf()) for _ in range(int(sys.argv[2]))]
    await asyncio.sleep(0.1)
    ready()
    await asyncio.gather(*held)


def run(main):
    global asyncio
    import asyncio

    (__import__("uvloop") if "uvloop" in sys.argv else asyncio).run(main())


def tasks():
    run(tree)


def with_anyio():
    run(anyio_tree)


def cython():
    run(cython_tree)


def in_cython():
    import compiled

    def work():
        ready()
        time.sleep(FOREVER)

    compiled.pull_data(work)


def crowd():
    run(many)


def interpreters():
    """The older interpreter is the inner one, so their order in the runtime's list is not the stack's."""
    from concurrent import interpreters

    inner, outer = interpreters.create(), interpreters.create()
    inside = "def inside():\n print('ready', flush=True)\n while True: sum(range(100))\ninside()"
    outer.exec(f"import _interpreters\ndef between(): _interpreters.exec({inner.id}, {inside!r})\nbetween()")


def calls():
    def hot():
        for number in range(20000):
            left()
            sorted([number, 3, 2])

    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        hot()


def greenlets():
    import gevent

    def parked():
        # Through C, so that its frames lead through the stack that was copied away.
        sorted([0], key=lambda _: gevent.sleep(FOREVER))

    def runs():
        ready()
        spin(FOREVER)

    named = gevent.spawn(parked)
    named.name = "named"
    gevent.joinall([named, gevent.spawn(parked), gevent.spawn_later(0.1, runs)])


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def timed():
    """Prints how long a fixed job took, and the CPU time of its parent and its other threads meanwhile."""

    def others():
        return time.clock_gettime(~os.getppid() << 3 | 2) + time.process_time() - time.thread_time()

    start(int(sys.argv[2]) - 1, "idle")
    time.sleep(1)
    began, spent = time.perf_counter(), others()
    fibonacci(int(sys.argv[3]))
    print("timed", time.perf_counter() - began, others() - spent, flush=True)


globals()[sys.argv[1]]()
