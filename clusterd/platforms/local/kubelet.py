"""Runs a pod on this machine: starts its containers, restarts them, and deletes the pod."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.pods import Pod, PodPhase
from clusterd.platforms.local.containers import ContainerRun, Launch
from clusterd.workloads.model import Replica, Restart

CANNOT_START = 128  # the code that container runtimes give
_FIRST_BACK_OFF = 10
_LONGEST_BACK_OFF = 300
_BACK_OFF_RESET = 600


def back_off(last: float | None, ran_for: float) -> float:
    """Returns the kubelet's restart delay: none at first, then 10 s, doubling up to 5 minutes."""
    if last is None or ran_for >= _BACK_OFF_RESET:
        return 0
    return min(max(last * 2, _FIRST_BACK_OFF), _LONGEST_BACK_OFF)


@dataclass
class _Container:
    launch: Launch
    run: ContainerRun | None = None
    started: float = 0
    code: int | None = None
    delay: float | None = None
    restart: asyncio.TimerHandle | None = None


@dataclass(eq=False)
class LocalPod:
    """`changed` is called after each change of `state`, the last time with phase GONE."""

    replica: Replica
    state: Pod
    changed: Callable[["LocalPod"], None]
    say: Callable[[str], None]
    failed: Callable[[Pod, bytes], None]
    _containers: list[_Container] = field(default_factory=list)
    _grace: asyncio.TimerHandle | None = None

    @property
    def runs(self) -> int:
        return 1 + self.state.restarts if self.state.node else 0

    @property
    def groups(self) -> list[int]:
        """The process groups of its running containers."""
        return [run.group for run in self._running if run.group]

    @property
    def _running(self) -> list[ContainerRun]:
        return [container.run for container in self._containers if container.run]

    def start(self, node: str, devices: tuple[str, ...], launches: list[Launch]) -> None:
        self._containers = [_Container(launch) for launch in launches]
        for container in self._containers:
            self._run(container)
        self._update(node=node, devices=devices, phase=PodPhase.RUNNING)

    def delete(self, grace_period: float) -> None:
        """Stops the pod. A second call can only shorten the grace period."""
        if self.state.phase is PodPhase.GONE:
            return
        for container in self._containers:
            if container.restart:
                container.restart.cancel()
        if not self._running:
            self._remove()
            return
        loop = asyncio.get_running_loop()
        if self._grace is None or loop.time() + grace_period < self._grace.when():
            if self._grace:
                self._grace.cancel()
            self._grace = loop.call_later(grace_period, self._kill)
        if not self.state.terminating:
            if grace_period:
                for run in self._running:
                    run.terminate()
            self._update(terminating=True)

    def _kill(self) -> None:
        for run in self._running:
            run.kill()

    def _run(self, container: _Container) -> None:
        container.started, container.code = time.monotonic(), None
        try:
            container.run = ContainerRun(container.launch, lambda c: self._ended(container, c))
        except OSError as error:
            self.say(f"{container.launch.label} cannot start: {error.strerror}")
            asyncio.get_running_loop().call_soon(self._ended, container, CANNOT_START)

    def _ended(self, container: _Container, code: int) -> None:
        run, container.run, container.code = container.run, None, code
        if self.state.terminating or self.state.phase is PodPhase.GONE:
            self.delete(float("inf"))
            return
        loop = asyncio.get_running_loop()
        if code and run:  # in the next turn of the loop, after the failure itself is posted
            loop.call_soon(self.failed, self.state, run.tail)
        message = f"{container.launch.label} exited with code {code}"
        policy = self.replica.role.restart
        if policy is Restart.ALWAYS or (policy is Restart.ON_FAILURE and code):
            delay = back_off(container.delay, time.monotonic() - container.started)
            container.delay = delay
            container.restart = loop.call_later(delay, self._restart, container)
            when = f"after a back-off of {delay:g} s" if delay else "now"
            self.say(f"{message}; restartPolicy {policy} restarts it in place {when}")
            self._update(exit_code=code, backing_off=True)
            return
        self.say(message)
        if any(one.code is None or one.restart for one in self._containers):
            self._update(exit_code=code)
        else:
            code = next((one.code for one in self._containers if one.code), 0)
            self._update(exit_code=code, phase=PodPhase.FAILED if code else PodPhase.SUCCEEDED)

    def _restart(self, container: _Container) -> None:
        container.restart = None
        self._run(container)
        waiting = any(one.restart for one in self._containers)
        self._update(restarts=self.state.restarts + 1, backing_off=waiting)

    def _remove(self) -> None:
        if self._grace:
            self._grace.cancel()
        self._update(phase=PodPhase.GONE)

    def _update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self.changed(self)
