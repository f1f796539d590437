"""Prints the checksum of the same job, twice a second. See run.py."""

import asyncio
import collections
import pathlib
import sys
import zlib


def count():
    return collections.Counter(pathlib.Path(sys.argv[1]).read_text().split())


async def main():
    while True:
        first, second = await asyncio.gather(asyncio.to_thread(count), asyncio.to_thread(count))
        print(zlib.crc32(repr(sorted((first + second).items())).encode()), flush=True)
        await asyncio.sleep(0.5)


asyncio.run(main())
