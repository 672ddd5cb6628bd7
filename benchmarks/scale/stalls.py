"""Finds stalls of the server's loop from outside, by asking its liveness port again and again."""

import asyncio
import time
from contextlib import closing, suppress

PAUSE = 0.01


class Stalls:
    def __init__(self, port):
        self._port, self._longest, self._task = port, 0, None

    def watch(self):
        self._longest, self._task = 0, asyncio.create_task(self._probe())

    def longest_ms(self):
        """Ends the watch. An answer takes several turns of the loop, so one turn was shorter."""
        self._task.cancel()
        return round(1000 * self._longest)

    async def _probe(self):
        while True:
            began = time.monotonic()
            with suppress(ConnectionError):
                reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                with closing(writer):
                    writer.write(b"GET / HTTP/1.1\r\n\r\n")
                    await reader.read()
                self._longest = max(self._longest, time.monotonic() - began)
            await asyncio.sleep(PAUSE)
