"""The server that a launcher starts for itself when it is given none."""

import errno
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import grpc

from clusterd.access import channels, tokens
from clusterd.access.credentials import Credentials
from clusterd.access.identity import Identity, Role
from clusterd.client.channel import open_channel, with_token
from clusterd.client.launch import network
from clusterd.client.launch.fork_server import ForkServer, Post
from clusterd.client.launch.plan import Plan
from clusterd.client.launch.relay import Relay

# A server that exits sooner by itself is not restarted, since it would fail again.
_MIN_UPTIME = 30
_LAST_STATUS_WAIT = 30
_LAST_ORDERS_WAIT = 3
_SECRET = "CLUSTERD_JOB_SECRET"
_STOPPED_FROM_OUTSIDE = (0, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGUSR1)
_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.enable_http_proxy", 0),
]


class OwnServer:
    """Listens on loopback. A secret of its own keeps the machine's other users out.

    It is restarted if it dies. `failed` is called if it cannot stay up.
    """

    def __init__(
        self, job: str, post: Post, failed: Callable[[str], None], relay: Relay | None
    ) -> None:
        self._failed, self._relay = failed, relay
        self._folder = tempfile.TemporaryDirectory(prefix="clusterd-launch-")
        self._log = Path(self._folder.name, "server.log")
        self._ports = network.reserve_port(), network.reserve_port()
        grpc_port, http_port = (port.getsockname()[1] for port in self._ports)
        secrets_file = Path(self._folder.name, "secrets")
        tokens.make_secrets_file(secrets_file)
        keyring = tokens.read_keyring(secrets_file)
        try:
            self._credentials = Credentials(keyring.issue(Identity(Role.JOB, job)))
        except ValueError as error:
            raise ValueError(f"{job[:80]!r} is no job id: {error}") from None
        viewer = keyring.issue(Identity(Role.VIEWER, "launcher"))
        self.address = f"127.0.0.1:{grpc_port}"
        self.url = tokens.sign_in_link(f"http://127.0.0.1:{http_port}", viewer)
        self._argv = [sys.executable, "-P", "-m", "clusterd", "serve", "--platform=none"]
        self._argv += [f"--grpc-port={grpc_port}", f"--http-port={http_port}"]
        self._argv += ["--set=cleartext=pods", f"--set=token_secrets_file={secrets_file}"]
        variables = {
            name: value
            for name, value in os.environ.items()
            if name == "CLUSTERD_DATABASE" or not name.startswith(("CLUSTERD_", "POD_IP"))
        }
        variables.setdefault("CLUSTERD_DATABASE", f"sqlite:///{self._folder.name}/clusterd.db")
        self._parent = ForkServer(post, variables)
        self._stopping = False
        self._start()
        if relay:
            relay.start(self.open_channel())

    def open_channel(self) -> grpc.Channel:
        return with_token(grpc.insecure_channel(self.address, _OPTIONS), self._credentials)

    def _start(self) -> None:
        self.is_running, self._started = True, time.monotonic()
        with self._log.open("wb") as log:
            output = dict.fromkeys((1, 2), log.fileno())
            self._key = self._parent.spawn("program", self._argv, {}, output, self._ended)

    def _ended(self, code: int) -> None:
        self.is_running = False
        if self._stopping:
            return
        if code in _STOPPED_FROM_OUTSIDE or time.monotonic() > self._started + _MIN_UPTIME:
            self._start()
        else:
            words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            self._failed(words.removeprefix("clusterd: ") or f"it ended with code {code}")

    def let_peers_go(self, job_has_ended: bool) -> Callable[[], bool]:
        """Admits no more launchers. Returns a check that the others have left, or had time to."""
        grace = _LAST_STATUS_WAIT if job_has_ended else _LAST_ORDERS_WAIT
        return self._relay.stop(grace).is_set if self._relay else lambda: True

    def stop(self) -> None:
        self._stopping = True
        self._parent.signal(self._key, signal.SIGTERM)

    def close(self) -> None:
        self._parent.close()
        self._folder.cleanup()
        for port in self._ports:
            port.close()


def _secret() -> str:
    secret = os.environ.get(_SECRET, "").strip()
    if not (secret.isascii() and secret.isprintable()):
        raise ValueError(f"{_SECRET} must be one line of ASCII")
    return secret


def _relay(plan: Plan) -> Relay | None:
    if not (plan.endpoint and plan.endpoint.may_host):
        return None
    host, port, _, must_host = plan.endpoint
    try:
        return Relay(
            network.address_to_serve(host), port, plan.identity.pods + plan.flags.spares, _secret()
        )
    except OSError as error:
        if must_host or error.errno not in (None, errno.EADDRINUSE):
            cause = os.strerror(error.errno) if error.errno else error
            if error.errno == errno.EADDRINUSE:
                cause = (
                    f"{cause}. If another launcher of this job has it, give each its own "
                    "--node-rank, or use --rdzv-backend c10d without is_host"
                )
            raise ValueError(f"this launcher is to listen at {plan.endpoint}: {cause}") from None
        return None


def _open_site_channel(plan: Plan) -> grpc.Channel:
    if not plan.step or Credentials.from_environment().has_token:
        return open_channel(plan.server)
    try:
        return open_channel(plan.server, f"job {plan.step.job} {plan.step.attempt}")
    except ValueError as error:
        advice = "Set CLUSTERD_TOKEN, or unset MINDX_SERVER_IP to do without that server"
        raise ValueError(
            f"MUNGE cannot tell the server whose job this is: {error}. {advice}"
        ) from None


def find_or_start(
    plan: Plan, post: Post, failed: Callable[[str], None]
) -> tuple[OwnServer | None, str, grpc.Channel]:
    """Returns this launcher's own server if it has one, the server's address, and a channel."""
    if plan.server:
        return None, plan.server, _open_site_channel(plan)
    relay = _relay(plan)
    if plan.endpoint and not relay:
        # The user's token is for some other server, and is not sent to this one.
        address, credentials = str(plan.endpoint), Credentials(_secret())
        return None, address, with_token(channels.connect(address, credentials), credentials)
    own = OwnServer(plan.job, post, failed, relay)
    return own, own.address, own.open_channel()
