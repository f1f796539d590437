# cython: language_level=3
"""Coroutines without frames, for scenes.py."""


async def produce(handler):
    await handler()
    yield


class Relay:
    async def relay(self, handler):
        async for _ in produce(handler):
            pass
