"""Allocates Python objects, in the scene that its first argument names, and prints what it found."""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import sys
import threading
import time
import tracemalloc

COUNT = 200_000
kept: list[object] = []


def small(number: int) -> str:
    return f"{number:0200}"


def keep_small() -> None:
    for number in range(COUNT):
        kept[number] = small(number)


def drop_small() -> None:
    for number in range(COUNT):
        small(number)


def keep_large() -> bytes:
    return bytes(40 << 20)


def sizes() -> None:
    """Prints the bytes that `keep_small` holds, and exits without freeing them."""
    # The profiler reads no frames until it has noticed the interpreter.
    time.sleep(2)
    kept.extend([None] * COUNT)
    keep_small()
    drop_small()
    kept.append(keep_large())
    print(COUNT * sys.getsizeof(kept[0]), flush=True)
    os._exit(0)


def churn() -> int:
    """Makes cycles and growing buffers, so that the collector runs and blocks are reallocated."""
    text = bytearray()
    for number in range(3000):
        cycle: list[object] = [small(number)]
        cycle.append(cycle)
        text += b"x" * (number % 7)
    gc.collect()
    return len(text)


def in_subinterpreter() -> None:
    module = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreter = module.create()
    module.run_string(interpreter, "texts = [str(number) for number in range(3000)]")
    module.destroy(interpreter)


def call_allocator_without_its_context() -> None:
    """The default allocator has no context, so a hook on top of it gets away with not passing one on."""
    word = ctypes.c_void_p
    allocator = (word * 5)()
    ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
    address = ctypes.PYFUNCTYPE(word, word, ctypes.c_size_t)(allocator[1])(None, 16)
    ctypes.PYFUNCTYPE(None, word, word)(allocator[4])(None, address)


def behaviour() -> None:
    """Prints what must be the same with and without the profiler."""
    before = sys.getallocatedblocks()
    kept.extend(small(number) for number in range(2000))
    print("counts blocks:", sys.getallocatedblocks() - before > 1000)

    tracemalloc.start()
    print(churn(), tracemalloc.get_traced_memory()[1] > 10_000)
    tracemalloc.stop()
    if os.fork() == 0:
        os._exit(churn() % 100)
    print(os.wait()[1])

    in_subinterpreter()
    if not sys.flags.dev_mode:
        call_allocator_without_its_context()

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    # It still allocates while the interpreter is finalised. It starts no collection, which would race with that.
    threading.Thread(target=lambda: all(map(small, range(COUNT // 2))), daemon=True).start()


globals()[sys.argv[1]]()
