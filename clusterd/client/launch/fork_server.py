"""The launcher's handle on a fork server, which starts, signals and reaps its processes."""

import contextlib
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from clusterd.client.launch import fork_server_main
from clusterd.client.launch.fork_server_main import EXTRA, MAX_MESSAGE, Order

# Runs a function on the launcher's main thread, the only one that changes state.
Post = Callable[[Callable[[], None]], None]
How = Literal["script", "module", "program"]

# The descriptors that a process may be given beside the standard ones.
PASSED = (200, 201, 202, 203)
_COMMAND = (sys.executable, "-uP", fork_server_main.__file__)
# Seconds without an import, after which a script is taken to be training. It need not mark steps.
_SETTLED = 2


@dataclass(eq=False)
class _ForRank:
    """A fork server with one rank's libraries. Ranks cannot share one, as some read RANK."""

    rank: str
    variables: Mapping[str, str]
    imports: list[Any]
    control: socket.socket
    key: int
    read: list[str] | None = None  # the variables that the imports read, once they are done

    def suits(self, variables: Mapping[str, str]) -> bool:
        read = self.read
        return read is not None and all(self.variables.get(n) == variables.get(n) for n in read)


def _rank(variables: Mapping[str, str]) -> str:
    return variables.get("RANK", "")


def _send(control: socket.socket, order: Order, descriptors: Mapping[int, int]) -> None:
    message = json.dumps(order | {"targets": list(descriptors)}).encode()
    with contextlib.suppress(ConnectionError):  # `_died` is on its way
        socket.send_fds(control, [message], list(descriptors.values()))


class ForkServer:
    """With anything to preload, it also learns what each rank imports, for its successors.

    Those imports run in other processes, so no restart or exit waits for them.
    """

    def __init__(
        self,
        post: Post,
        variables: Mapping[str, str],
        folder: str = "",
        preload: Sequence[str] = (),
        stdout: int = 1,
    ) -> None:
        self._post, self._variables, self._stdout = post, variables, stdout
        self._arguments = [json.dumps(PASSED), folder, *preload]
        self._learns = bool(preload)
        self._keys = itertools.count()
        self._running: dict[int, tuple[socket.socket, Callable[[int], None]]] = {}
        self._for_ranks: list[_ForRank] = []  # the oldest first
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [*_COMMAND, str(theirs.fileno()), *self._arguments],
                env=self._variables,
                stdout=self._stdout,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        threading.Thread(target=self._listen, args=[self._control], daemon=True).start()

    def _listen(self, control: socket.socket, server: _ForRank | None = None) -> None:
        with contextlib.suppress(OSError):
            while message := control.recv(MAX_MESSAGE):
                said = json.loads(message)
                if isinstance(said, list):
                    self._post(partial(self._ended, *said))
                elif server:
                    self._post(partial(self._imported, server, **said))
        self._post(partial(self._died, control))

    def _ended(self, key: int, code: int) -> None:
        self._running.pop(key)[1](code)

    def _died(self, control: socket.socket) -> None:
        control.close()
        self._for_ranks = [server for server in self._for_ranks if server.control is not control]
        if control is self._control:
            self._process.wait()
        for key in [key for key, (parent, _) in self._running.items() if parent is control]:
            self._ended(key, -signal.SIGKILL)

    def _follow_imports(self, pipe: int, key: int, variables: Mapping[str, str]) -> None:
        text, is_news = b"", False
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        while True:
            if not poll.poll(1000 * _SETTLED if is_news else None):
                imports = [json.loads(line) for line in text.splitlines() if line.strip()]
                self._post(partial(self._settled, key, variables, imports))
            if not (more := os.read(pipe, 1 << 16)):
                return os.close(pipe)
            text += more
            is_news = text.endswith(b"\n")

    def _settled(self, key: int, variables: Mapping[str, str], imports: list[Any]) -> None:
        tried = [server for server in self._for_ranks if server.rank == _rank(variables)]
        if key in self._running and not any(s.imports == imports and s.read is None for s in tried):
            self._prepare(variables, imports)

    def _prepare(self, variables: Mapping[str, str], imports: list[Any]) -> None:
        if not imports or self._process.returncode is not None:
            return
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        server = _ForRank(_rank(variables), variables, imports, control, next(self._keys))
        self._for_ranks.append(server)
        self._running[server.key] = self._control, lambda _: None
        order = {"key": server.key, "imports": imports, "variables": variables}
        with theirs:
            _send(self._control, order, {EXTRA: theirs.fileno()})
        threading.Thread(target=self._listen, args=[control, server], daemon=True).start()
        self._drop_outdated()

    def _imported(self, server: _ForRank, read: list[str] | None = None, safe: int = 0) -> None:
        if server not in self._for_ranks:
            return
        server.read = read
        if read is None:
            self._prepare(server.variables, server.imports[:safe])
        self._drop_outdated()

    def _drop_outdated(self) -> None:
        busy = {parent for parent, _ in self._running.values()}
        servers, self._for_ranks = self._for_ranks, []
        for place, server in enumerate(servers, 1):
            newer = [other for other in servers[place:] if other.rank == server.rank]
            # One that is ready serves until a newer one is.
            is_outdated = any(server.read is None or other.read is not None for other in newer)
            if is_outdated and server.control not in busy:
                self.signal(server.key, signal.SIGKILL)
            else:
                self._for_ranks.append(server)

    def spawn(
        self,
        how: How,
        argv: Sequence[str],
        variables: Mapping[str, str],
        descriptors: Mapping[int, int],
        ended: Callable[[int], None],
    ) -> int:
        """`descriptors` maps the child's to ours. Returns the key for `signal`."""
        if self._process.returncode is not None:
            self._start()
        key = next(self._keys)
        ready = [s for s in self._for_ranks if s.rank == _rank(variables) and s.suits(variables)]
        control = ready[-1].control if ready else self._control
        self._running[key] = control, ended
        order = {"key": key, "how": how, "argv": argv, "variables": variables}
        if ready or not self._learns:
            _send(control, order, descriptors)
            return key
        ours, theirs = os.pipe()
        _send(control, order, {**descriptors, EXTRA: theirs})
        os.close(theirs)
        following = partial(self._follow_imports, ours, key, variables)
        threading.Thread(target=following, daemon=True).start()
        return key

    def signal(self, key: int, number: int) -> None:
        """Has the fork server send it, since only a parent knows that a pid is still valid."""
        with contextlib.suppress(OSError, KeyError):
            self._running[key][0].send(json.dumps({"key": key, "signal": number}).encode())

    def close(self) -> None:
        for control in (*(server.control for server in self._for_ranks), self._control):
            with contextlib.suppress(OSError):
                control.shutdown(socket.SHUT_WR)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        self._process.kill()
        self._process.wait()
