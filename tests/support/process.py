"""A real clusterd server process, whatever its platform."""

import os
import signal
import subprocess
import sys

from tests.support import loopback
from tests.support.ports import free_port

CLUSTERD = [sys.executable, "-m", "clusterd"]


def clean_environment(**extra):
    ours = ("CLUSTERD_", "POD_IP", "KUBE")
    kept = (k for k in os.environ if not k.startswith(ours) and not k.lower().endswith("_proxy"))
    return {name: os.environ[name] for name in kept} | extra


class ServerProcess:
    """Use as a context manager. It keeps its ports and its log over restarts."""

    def __init__(self, folder, arguments, settings, **variables):
        self.folder, self.log_file = folder, folder / f"server-{id(self)}.log"
        self.command = [*CLUSTERD, *arguments]
        self.env = clean_environment(XDG_STATE_HOME=str(folder / "state"), **variables)
        self.settings = {"grpc_port": free_port(), "http_port": free_port(), **settings}
        self.settings.setdefault("recovery_wait", 0)  # no test can wait for minutes
        self.grpc = f"127.0.0.1:{self.settings['grpc_port']}"
        self.url = f"http://127.0.0.1:{self.settings['http_port']}"
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self.log_file.read_text()

    def start(self, *arguments, **options):
        settings = {f"CLUSTERD_{name.upper()}": str(value) for name, value in self.settings.items()}
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.command, *arguments],
                env=self.env | settings,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **options,
            )

    def kill(self, how=signal.SIGKILL):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(60)

    def restart(self, meanwhile=lambda: None):
        self.kill()
        meanwhile()
        self.start()

    def command_line(self, *arguments, **variables):
        """Runs a command to its end, as the server's user on its machine."""
        env = self.env | {"CLUSTERD_HTTP_PORT": str(self.settings["http_port"])} | variables
        command = [*CLUSTERD, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    def get(self, path, **query):
        return loopback.get(self.url + path, params=query or None).raise_for_status().json()
