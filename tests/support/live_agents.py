"""Agents that stay connected, for when there are too many nodes for a process each."""

import queue
from collections import defaultdict

import grpc

from clusterd.wire.agent_pb2 import AgentMessage
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.kubernetes_cluster import agent_message

BEAT = 10


class LiveAgents:
    """`holders(node)` says which pods hold the node's devices, as its kubelet would."""

    def __init__(self, target, holders):
        self._channel = grpc.insecure_channel(target, [("grpc.use_local_subchannel_pool", 1)])
        self._holders, self._broken, self._dead = holders, defaultdict(list), set()
        self._nudges, self._streams = {}, []

    def start(self, node):
        self._nudges[node] = queue.Queue()
        stream = NodeAgentsStub(self._channel).Attend(self._messages(node), wait_for_ready=True)
        self._streams.append(stream)
        next(stream)

    def _messages(self, node):
        last = None
        while True:
            if node not in self._dead:
                message = agent_message(node, self._broken[node], self._holders(node))
                yield AgentMessage() if message == last else message
                last = message
            try:
                if not self._nudges[node].get(timeout=BEAT):
                    return
            except queue.Empty:
                pass

    def report_xid_79(self, node):
        self._broken[node] = [0]
        self._nudges[node].put(True)

    def die(self, node):
        """As when the power goes: nothing closes its connection."""
        self._dead.add(node)

    def close(self):
        for nudges in self._nudges.values():
            nudges.put(False)
        self._channel.close()
