"""The README and docs/ as tests read them, and a terminal that types their commands.

A `sh` block holds commands. In a `console` block they follow `$ `, with output beneath: its lines
must appear in that order, `…` stands for anything, and times, addresses and process ids may differ.
"""

import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
SHELLS = ("sh", "console")
FENCED = re.compile(r"(?ms)^( *)```(.*?)\n(.*?)^\1```$")
_VARYING = re.compile(r"(…|\d+(?:[.:]\d+)+|\d{4,})")


class Block(NamedTuple):
    language: str
    text: str


class Command(NamedTuple):
    text: str
    shown: list[str]


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    return [Block(kind, textwrap.dedent(text)) for _, kind, text in FENCED.findall(read(page))]


def commands(block):
    found = []
    if block.language in SHELLS:
        for line in filter(str.strip, re.sub(r" *\\\n *", " ", block.text).splitlines()):
            if block.language == "sh" or line.startswith("$ "):
                found.append(Command(line.removeprefix("$ "), []))
            else:
                found[-1].shown.append(line)
    return found


def first_missing(shown, output):
    """The first shown line that the output lacks, or None."""
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in shown:
        parts = _VARYING.split(" ".join(line.split()))
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = (".*" if part == "…" else r"[\d.:]+" for part in parts[1::2])
        if line != "…" and not any(re.fullmatch("".join(parts), one) for one in printed):
            return line
    return None


def entry_for(command, table):
    """What a table of command prefixes says of the command."""
    return next((value for start, value in table.items() if command.startswith(start)), None)


class Terminal:
    """Works in `folder`, keeps what is exported, and knows nothing of this machine's own set-up.

    Its tables go by a command's start. `not_run` gives a reason and `statuses` an exit status
    other than 0. `meanwhile` gives what the reader does while it runs, as a function of a `Typed`
    that returns true to leave it running. `stand_ins` replaces text in commands and their output.
    """

    def __init__(self, folder, not_run, statuses, *programs, **variables):
        self.folder, self._not_run, self._statuses = folder, not_run, statuses
        self.meanwhile, self.stand_ins, self._typed = {}, {}, []
        path = [*programs, Path(sys.executable).parent, os.environ["PATH"]]
        self.variables = {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(folder),
            "KUBECONFIG": os.devnull,
            "LANG": "C.UTF-8",
            # A command that is told of no server must not find one of this machine's.
            "CLUSTERD_HTTP_PORT": "0",
        } | {name: str(value) for name, value in variables.items()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for typed in self._typed:
            typed.stop()

    def follow(self, page):
        for block in blocks(page):
            for command in commands(block):
                if not entry_for(command.text, self._not_run):
                    self._check(page, command)

    def type(self, text):
        self._typed.append(Typed(text, self.folder, self.variables, len(self._typed)))
        return self._typed[-1]

    def _check(self, page, command):
        typed = self.type(self._local(command.text))
        act = entry_for(command.text, self.meanwhile)
        if not (act and act(typed)):
            status, allowed = typed.finish(), entry_for(command.text, self._statuses) or (0,)
            assert status in allowed, f"{page}: `{typed.text}` exits {status}:\n{typed.output}"
            self.variables = typed.exported()
        missing = first_missing(map(self._local, command.shown), typed.output)
        assert not missing, f"{page}: `{typed.text}` does not print {missing!r}:\n{typed.output}"
        assert "Traceback" not in typed.output, typed.output

    def _local(self, text):
        for pattern, replacement in self.stand_ins.items():
            text = re.sub(pattern, replacement, text)
        return text


class Typed:
    def __init__(self, text, folder, variables, number):
        self.text = text
        self._log, self._exported = folder / f"output-{number}", folder / f"variables-{number}"
        script = f"{text}\nstatus=$?; env -0 > {self._exported.name}; exit $status"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                # With a trap, the shell outlives a SIGTERM until its command has ended.
                ["bash", "-o", "pipefail", "-c", f"trap : TERM\n{script}"],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text("utf-8", "replace")

    def said(self, pattern):
        def look():
            ended = self.process.poll() is not None
            found = re.search(pattern, self.output)
            assert found or not ended, f"`{self.text}` ended early:\n{self.output}"
            return found

        return until(look, pattern)

    def finish(self):
        return self.process.wait(120)

    def exported(self):
        return dict(pair.split("=", 1) for pair in self._exported.read_text().split("\0") if pair)

    def stop(self):
        for how in (signal.SIGTERM, signal.SIGKILL):
            if self.process.poll() is None:
                os.killpg(self.process.pid, how)
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(30)
