"""A real `clusterd` process on a test's cluster."""

import httpx

from tests.support.chart import render
from tests.support.process import ServerProcess, clean_environment
from tests.support.waiting import until

SERVE = ("serve", "--platform", "kubernetes")


class KubernetesServer(ServerProcess):
    """`start` does not wait for it. A traceback in its log fails the test."""

    def __init__(self, folder, kubeconfig, arguments=SERVE, **settings):
        folders = {"site_config_dir": folder / "site", "image_config_dir": folder / "image"}
        settings = folders | {"signal_spacing": 0.01} | settings
        variables = {"KUBECONFIG": str(kubeconfig), "POD_IP": "127.0.0.1", "HOME": str(folder)}
        super().__init__(folder, arguments, settings, **variables)

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.log, self.log


class ChartServer(ServerProcess):
    """As the chart runs it, but open. It is started again only for a test with other values."""

    def __init__(self, folder, plane):
        super().__init__(folder, (), {})
        self._plane, self._values, self.release = plane, None, None

    def use(self, mode, values=(), **settings):
        """`values` are the chart's."""
        values = {"reschedule": mode, "settings": settings, **dict(values)}
        if values != self._values:
            self.stop()
            self._values, self.release = values, render(values)
            self.command, env = self.release.server.process(self.folder)
            kubeconfig = self.release.grant(self._plane)
            for name in ("MANAGED_SECRET", "SERVICE_ACCOUNTS", "CLEARTEXT"):
                del env[f"CLUSTERD_{name}"]
            self.env = clean_environment() | env | {"KUBECONFIG": str(kubeconfig)}
            self.start()

    def start(self):
        super().start()
        until(lambda: self.get("/healthz"))

    def stop(self):
        """By SIGKILL."""
        if self.process:
            self.kill()
            assert "Traceback" not in self.log, self.log

    def get(self, path):
        """Empty while it has no answer."""
        assert self.process.poll() is None, self.log
        try:
            return super().get(path)
        except httpx.HTTPError:
            return {}
