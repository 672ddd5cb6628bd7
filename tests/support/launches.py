"""Real launchers, under a plain `clusterd serve`, in one folder."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import httpx

from tests.support.ports import free_port
from tests.support.process import clean_environment
from tests.support.runs import lines_of
from tests.support.waiting import until

TRAPPED = Path(__file__).with_name("trapped_training.py")
PATIENCE = 240


class Launches:
    """Leaving the block ends all that it has started, and prints their output."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.server = folder, None
        self._ports = free_port(), free_port()
        self.address = f"127.0.0.1:{self._ports[0]}"
        self._processes = {}
        self._http = httpx.Client(trust_env=False, verify=False, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.close()
        for process in self._processes:
            process.kill()
            process.wait()
            print(f"--- {process.args[3:]}\n{self.output(process)[-5000:]}")

    def _start(self, *arguments, **variables):
        log = self.folder / f"output-{len(self._processes)}"
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "clusterd", *map(str, arguments)],
                cwd=self.folder,
                env=clean_environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._processes[process] = log
        return process

    def output(self, process):
        return self._processes[process].read_text()

    def serve(self, *settings):
        ports = f"--grpc-port={self._ports[0]}", f"--http-port={self._ports[1]}"
        settings = "recovery_wait=0", *settings  # no test can wait for minutes
        self.server = self._start("serve", *ports, *(f"--set={each}" for each in settings))

    def await_server(self):
        until(lambda: "gRPC on" in self.output(self.server), "the server", PATIENCE)

    def launch(self, *arguments, **variables):
        return self._start("launch", *arguments, **variables)

    def get(self, path):
        time.sleep(0.1)  # tests ask again and again, and would keep the server busy
        url = f"http://127.0.0.1:{self._ports[1]}/api/v1/{path}"
        return self._http.get(url).raise_for_status().json()

    def incident(self, number):
        """Once it has closed."""

        def closed():
            with contextlib.suppress(httpx.HTTPError):
                found = self.get(f"incidents/{number}")
                return found if found["outcome"] != "open" else None

        return until(closed, f"incident {number} to close", PATIENCE)

    def trap(self, rank, step, place, kind=""):
        (self.folder / f"trap-{rank}-{step}-{place}").write_text(kind)
        return Trap(self.folder / f"sprung-{rank}-{step}-{place}", self._is_launching)

    def _is_launching(self):
        return any(one.poll() is None for one in self._processes if "launch" in one.args)

    def _notes(self, word):
        lines = (line.split() for line in lines_of(self.folder / "notes"))
        return [words[1:] for words in lines if words[0] == word]

    def repeats(self):
        """For each step that some rank began more than once, the most repeats of any rank."""
        found = {}
        for (_, step), times in Counter(map(tuple, self._notes("begun"))).items():
            if times > 1:
                found[int(step)] = max(found.get(int(step), 0), times - 1)
        return found

    def results(self):
        """By rank: the digest of its weights, and the rest of its state."""
        return {int(rank): tuple(rest) for rank, *rest in self._notes("weights")}

    def said(self, process, pattern):
        return until(lambda: re.search(pattern, self.output(process)), pattern, PATIENCE)


class Trap:
    def __init__(self, file, can_spring):
        self._file, self._can_spring = file, can_spring

    def sprung(self):
        """The process id of the rank, which waits in the trap."""
        until(lambda: self._file.exists() or not self._can_spring(), self._file.name, PATIENCE)
        assert self._file.exists(), "every launcher has ended"
        return int(self._file.read_text())

    def kill(self, how=signal.SIGKILL):
        os.kill(self.sprung(), how)
        self.release()

    def release(self):
        self._file.unlink()
