"""A made-up machine with a real agent on it. Every command of a repair is a stand-in."""

import os
import shutil
import subprocess
import threading
import uuid
from pathlib import Path

import yaml

from clusterd.noded import probes
from tests.support.control_loops import condition
from tests.support.process import CLUSTERD, clean_environment
from tests.support.tools import programs
from tests.support.waiting import until

DRIVERS = Path(__file__).parents[1] / "noded" / "drivers"
_LIBRARIES = {"nvml": "lib/libnvidia-ml.so.1", "dcmi": "usr/local/dcmi/libdcmi.so"}
# Notes its step, waits while that is held, and then does what `<step>.sh` says.
_STAND_IN = """#!/bin/sh
PATH=/usr/bin:/bin
cd "$(dirname "$0")"
echo "$1" >> calls
while [ -e "$1.hold" ]; do sleep 0.1; done
[ ! -e "$1.sh" ] || . "./$1.sh"
"""
_STARTING = threading.Semaphore(3)  # or each start would take as long as all of them


def build_driver(name, library, *flags):
    """Compiles the stand-in for a vendor's library."""
    compiler = shutil.which("cc") or programs("gcc") / "gcc"
    source = DRIVERS / f"{name}.c"
    subprocess.run([compiler, "-shared", "-fPIC", *flags, "-o", library, source], check=True)
    return library


def xid(number, bus="10"):
    """The first virtual device is on bus 10, and the stand-in NVML's first GPU on 40."""
    return f"NVRM: Xid (PCI:0000:{bus}:00): {number}, pid=1, name=python, detail"


class Machine:
    """It has virtual devices, or those of the stand-in `driver`: `nvml` or `dcmi`.

    A reboot restarts the agent with a new boot ID, and tells the Node as its kubelet would.
    """

    def __init__(self, root, name, cluster, server, devices=2, driver=None):
        self.root, self.name, self.devices, self.driver = root, name, devices, driver
        self._cluster, self._server, self._agent = cluster, server, None
        self.uuid, self.boots, self.on_boot, self.error = str(uuid.uuid4()), 0, lambda: None, None
        stand_in = self.write("stand-in", _STAND_IN)
        stand_in.chmod(0o755)
        site = {"repair": {step: [str(stand_in), step] for step in ("reset", "reboot", "check")}}
        site["disable"] = [kind for kind in probes.modules() if kind not in ("kernel-log", driver)]
        if driver:
            site["periods"] = {driver: 1}
            build_driver(driver, self.write(_LIBRARIES[driver], ""))
        self.write("site.yaml", yaml.dump(site))
        for empty in ("calls", "agent.log", "dev/kmsg", "knobs/open.0"):
            self.write(empty, "")
        self.write("sys/class/dmi/id/product_serial", f"SN-{name}")
        self.on("reboot", "echo boot > button")
        os.mkfifo(root / "button")
        self._button = os.open(root / "button", os.O_RDWR)
        self._firmware = threading.Thread(target=self._follow_button, daemon=True)
        self._firmware.start()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".draft").write_text(text)
        return path.with_suffix(".draft").replace(path)

    # What its commands do

    def on(self, step, script):
        self.write(f"{step}.sh", script)

    def hold(self, step):
        self.write(f"{step}.hold", "")

    def let_go(self, step):
        (self.root / f"{step}.hold").unlink()

    @property
    def calls(self):
        return (self.root / "calls").read_text().split()

    # Its hardware

    def log(self, line):
        with (self.root / "dev/kmsg").open("a") as file:
            file.write(f"{line}\n")

    def press_button(self):
        os.write(self._button, b"boot\n")

    def _follow_button(self):
        with os.fdopen(self._button) as presses:
            while presses.readline() == "boot\n":
                try:
                    self.boots += 1
                    self.start(is_new_boot=True)
                except Exception as error:
                    self.error = error

    def start(self, is_new_boot):
        """Returns once the agent reports."""
        with _STARTING:
            if self._agent:
                self.stop_agent()
                self._tell_node(conditions=[condition("Ready", "False")])
            boot = f"boot-{self.boots}"
            if is_new_boot:
                self.write("proc/sys/kernel/random/boot_id", boot)
                self.write("dev/kmsg", "")
                self.on_boot()
            info = {"bootID": boot, "systemUUID": self.uuid}
            self._tell_node(conditions=[condition("Ready")], nodeInfo=info)
            self._start_agent()

    def _tell_node(self, **status):
        self._cluster.admin.http.patch(
            f"/api/v1/nodes/{self.name}/status",
            json={"status": status},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        ).raise_for_status()

    def _start_agent(self):
        root, log = self.root, self.root / "agent.log"
        flags = ["--server", self._server.grpc, "--node", self.name, "--host-root", root]
        flags += ["--config", root / "site.yaml", "--state-dir", root / "state"]
        flags += ["--kernel-log", root / "dev/kmsg"]
        flags += [] if self.driver else ["--virtual-devices", self.devices]
        paths = {"PATH": root / "bin", "KNOBS": root / "knobs", "LD_LIBRARY_PATH": root / "lib"}
        env = clean_environment(**{name: str(path) for name, path in paths.items()})
        earlier = len(log.read_text())
        with log.open("ab") as file:
            command = [*CLUSTERD, "noded", *map(str, flags)]
            self._agent = subprocess.Popen(command, env=env, stdout=file, stderr=file)
        # The second is said while the server is away.
        signs = f"reporting {self.name}", "no stream"
        until(lambda: any(sign in log.read_text()[earlier:] for sign in signs), "the agent")

    def stop_agent(self):
        self._agent.kill()
        self._agent.wait()

    def close(self):
        (self.root / "button").unlink()  # or a late command would wait for a reader for ever
        os.write(self._button, b"off\n")
        self._firmware.join()
        for held in self.root.glob("*.hold"):
            held.unlink()
        if self._agent:
            self.stop_agent()
        if self.error:
            raise self.error
        assert "Traceback" not in (log := (self.root / "agent.log").read_text()), log
