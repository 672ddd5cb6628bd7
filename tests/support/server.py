"""A real `clusterd serve` process, whose platform is played from memory by the test."""

import re
import signal
import socket
import threading

import msgspec

from clusterd.core.model import events
from clusterd.core.model.effects import CaughtUp
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.pods import JobSpec, Pod, PodPhase
from clusterd.platforms.local.link import FromServer
from tests.support.process import ServerProcess
from tests.support.waiting import until

_STARTED = re.compile(r"clusterd \S+: (?:gRPC on (\S+), )?(https?://\S+),")


class Server(ServerProcess):
    """The platform keeps its state over restarts."""

    def __init__(self, folder, database=None, address="127.0.0.1", **settings):
        settings["database"] = database or f"sqlite:///{folder}/clusterd.db"
        super().__init__(folder, ("serve", "--platform", "local"), settings, POD_IP=address)
        self.nodes, self.jobs, self.pods = {}, {}, {}
        self.effects = []  # deletions, and changes of nodes, jobs and incidents
        self._link, self._generation = None, 0

    def start(self):
        """Returns once it has caught up with the platform."""
        self._link, theirs = socket.socketpair()
        earlier = len(self.log) if self.process else 0
        with theirs:
            super().start(f"--platform-fd={theirs.fileno()}", pass_fds=[theirs.fileno()])
        caught_up = threading.Event()
        threading.Thread(target=self._listen, args=(self._link, caught_up), daemon=True).start()

        def started():
            assert self.process.poll() is None, self.log
            return _STARTED.search(self.log, earlier)

        self.grpc, self.url = until(started, "the server").groups()
        self.tell(*self.nodes.values(), *self.jobs.values(), *self.pods.values(), events.Synced())
        assert caught_up.wait(60), self.log

    def kill(self, how=signal.SIGKILL):
        status = super().kill(how)
        self._link.close()
        return status

    def _listen(self, link, caught_up):
        decoder = msgspec.msgpack.Decoder(list[FromServer])
        with link.makefile("rb") as frames:
            try:
                while size := int.from_bytes(frames.read(4)):
                    for effect in decoder.decode(frames.read(size)):
                        self.effects.append(effect)
                        if isinstance(effect, CaughtUp):
                            caught_up.set()
            except (OSError, msgspec.DecodeError):
                return  # the server was killed in mid-frame

    def tell(self, *observations):
        frame = msgspec.msgpack.encode(observations)
        if self.process and self.process.poll() is None:
            self._link.sendall(len(frame).to_bytes(4) + frame)

    def add_node(self, name):
        self.nodes[name] = events.NodeSeen(name, NodeFacts())
        self.tell(self.nodes[name])

    def add_job(self, name, policy, pods=2, devices=8, namespace="default"):
        """Its id is its name, and pod `i` runs on a node of its own, `<name>-n<i>`."""
        self.jobs[name] = events.JobSeen(JobSpec(name, namespace, name, "AscendJob", pods, policy))
        self.tell(self.jobs[name])
        for rank in range(pods):
            self.place_pod(name, rank, f"{name}-n{rank}", devices)
        if self.process:
            until(lambda: self._runs(name), f"{name} to run")

    def _runs(self, name):
        views = (getattr(effect, "job", None) for effect in reversed(self.effects))
        return any(getattr(v, "status", "") == "running" and v.spec.id == name for v in views)

    def place_pod(self, job, rank, node, devices=8):
        """In place of the pod that had that rank, if any."""
        if node not in self.nodes:
            self.add_node(node)
        if old := self.pods.get((job, rank)):
            self.tell(events.PodGone(old.pod.uid))
        self._generation += 1
        name, ids = f"{job}-{rank}", tuple(map(str, range(devices)))
        uid = f"{name}/{self._generation}"
        space = self.jobs[job].spec.namespace if job in self.jobs else "default"
        pod = Pod(uid, job, space, name, rank, node, PodPhase.RUNNING, ids, devices)
        self.pods[job, rank] = events.PodSeen(pod)
        self.tell(self.pods[job, rank])
