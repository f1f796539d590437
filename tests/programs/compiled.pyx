# cython: language_level=3
"""Coroutines without frames, for scenes.py."""


async def produce(handler):
    await handler()
    yield


class Relay:
    async def relay(self, handler):
        async for _ in produce(handler):
            pass


def rows(work):
    yield work()


def pull_data(work):
    return list(rows(work))
