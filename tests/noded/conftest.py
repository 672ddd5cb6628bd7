"""A made-up host for the whole agent: its files, tools and driver libraries."""

import os
import shutil
from contextlib import asynccontextmanager

import pytest
import yaml

from clusterd.noded import probes
from tests.support.agents import listening, noded
from tests.support.machines import build_driver

# Prints the file named after its arguments, and notes each call.
TOOL = """#!/bin/sh
PATH=/usr/bin:/bin
echo "$*" >> "$0.calls"
[ -e "$0.hang" ] && exec sleep 60
cat "$0 $*"
"""


class Host:
    def __init__(self, root):
        self.root = root
        self.write("proc/sys/kernel/random/boot_id", "boot-1")
        self.write("dev/kmsg", "")
        self.env = os.environ | {
            "PATH": str(root / "bin"),
            "KNOBS": str(root / "knobs"),
            "LD_LIBRARY_PATH": str(root / "lib"),
        }
        self.flags = ["--host-root", root, "--config", root / "site.yaml"]
        self.flags += ["--state-dir", root / "state"]

    def write(self, name, text):
        """At once, so that the agent never reads half of it."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "draft").write_text(text)
        (self.root / "draft").replace(path)
        return path

    def set(self, device, **knobs):
        for name, value in knobs.items():
            self.write(f"knobs/{name}.{device}", str(value))

    def answer(self, command, output):
        tool = command.split()[0]
        if not (self.root / "bin" / tool).exists():
            self.write(f"bin/{tool}", TOOL).chmod(0o755)
        self.write(f"bin/{command}", output)

    def install(self, library, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, self.root / name)

    @asynccontextmanager
    async def agent(self, *kinds, **site):
        """Runs the agent with only these probes, quickly, until its first report."""
        site |= {"disable": [kind for kind in probes.modules() if kind not in kinds]}
        self.write("site.yaml", yaml.dump({"periods": dict.fromkeys(kinds, 0.05)} | site))
        async with listening() as server:
            with noded("--server", server.address, *self.flags, env=self.env) as process:
                await server.report(lambda report: "no answer yet" not in str(report.probe_errors))
                server.process = process
                server.shows = lambda *faults: server.report(
                    lambda report: {(f.unit, f.code, f.level) for f in report.faults} == {*faults}
                )
                server.complains = lambda probe, cause: server.report(
                    lambda report: cause in dict(report.probe_errors).get(probe, "")
                )
                yield server


@pytest.fixture
def host(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("h"))  # short, since it may hold a socket


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    return lambda name: build_driver(name, tmp_path_factory.mktemp(name) / "library.so")
