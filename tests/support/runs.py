"""`clusterd run` and `clusterd demo` as a user starts them."""

import contextlib
import json
import re
import subprocess
import sys

import psutil
import yaml

from tests.support import loopback
from tests.support.waiting import until


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


class Run:
    """A command at work in `folder`. Leaving the block kills it if it still runs."""

    def __init__(self, folder, *arguments):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "clusterd", *map(str, arguments)],
                cwd=folder,
                stdout=out,
                stderr=err,
            )

    @classmethod
    def of(cls, folder, job, script, *options):
        """`job` is a path or a dictionary, and every container runs the shell script."""
        if isinstance(job, dict):
            folder.mkdir(exist_ok=True)
            (folder / "job.yaml").write_text(yaml.safe_dump(job))
            job = "job.yaml"
        return cls(folder, "run", job, "--json", *options, "--", "sh", "-c", script)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
            self.process.kill()
        print(self.stderr[-6000:])

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text()

    def when(self, condition):
        def holds():
            ended = self.process.poll() is not None
            found = condition()
            assert found or not ended, "it ended early"
            return found

        return until(holds)

    def said(self, pattern):
        return self.when(lambda: re.search(pattern, self.stdout + self.stderr))

    def finish(self):
        """The exit status, and the JSON object."""
        status = self.process.wait(150)
        assert "Traceback" not in self.stderr
        return status, json.loads(self.stdout or "null")

    def get(self, path):
        url = self.said(r"status at (\S+/),")[1]
        return loopback.get(url + path).raise_for_status().json()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def child(self, word):
        """The server (`serve`), or the agent of a node."""
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if word in child.cmdline():
                    return child
        return None

    def lose_device(self, node):
        log = self.said(rf"kernel log is (\S+/{node}/kernel.log)")[1]
        with open(log, "a") as file:  # noqa: PTH123
            file.write("NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus.\n")
