"""Contends for a threading.Lock and then for the GIL, while other threads idle in each way."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable

LOCK = threading.Lock()


def start(body: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=body, daemon=True)
    thread.start()
    return thread


def wait_for_lock() -> None:
    with LOCK:
        pass


def hold_lock() -> None:
    with LOCK:
        waiter = start(wait_for_lock)
        time.sleep(0.5)
    waiter.join()


def wait_for_gil() -> None:
    for _ in range(30):
        time.sleep(0.001)


def hold_gil() -> None:
    waiter = start(wait_for_gil)
    while waiter.is_alive():
        sum(range(1000))


start(threading.Event().wait)
start(queue.Queue().get)
start(queue.SimpleQueue().get)
start(threading.Semaphore(0).acquire)
with ThreadPoolExecutor() as pool:
    pool.submit(int).result()
    start(hold_lock).join()
    hold_gil()
    # Frames are named from the living process.
    time.sleep(0.3)
