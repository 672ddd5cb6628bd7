"""Runs an object in a process of its own, on an event loop, and calls its methods from here."""

import asyncio
import inspect
import multiprocessing
import resource
import threading

import uvloop


async def _serve(line, kind, arguments):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    subject = kind(*arguments)
    while True:
        name, values = await asyncio.to_thread(line.recv)
        result = getattr(subject, name)(*values)
        line.send(await result if inspect.isawaitable(result) else result)


def _main(*arguments):
    uvloop.run(_serve(*arguments))


class Remote:
    def __init__(self, kind, *arguments):
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        self._line, theirs = context.Pipe()
        self._turn = threading.Lock()
        self._process = context.Process(target=_main, args=(theirs, kind, arguments), daemon=True)
        self._process.start()
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def __getattr__(self, name):
        def call(*values):
            with self._turn:
                self._line.send((name, values))
                return self._line.recv()

        return call
