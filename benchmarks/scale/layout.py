"""Which job runs where, in a cluster of a given size."""

import ipaddress
import uuid

from tests.support.kubernetes_objects import Job, Node

RESCHEDULED = {"framework": "pytorch", "fault-scheduling": "force", "pod-rescheduling": "on"}
RECOVERED = RESCHEDULED | {"process-recover-enable": "on"}
PROBES = 10


def node(number):
    address = str(ipaddress.ip_address("10.1.0.0") + number)
    return Node(f"node-{number:06}", address)


def job(name, nodes, has_client=False):
    labels, notes = (
        (RECOVERED, {"recover-strategy": "recover"}) if has_client else (RESCHEDULED, {})
    )
    uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
    return Job("default", name, nodes, labels=labels, annotations=notes, uid=uid)


class Layout:
    """Ten jobs for every 16 nodes. One job has an eighth of the nodes, and the rest one or two."""

    def __init__(self, size):
        self.nodes = [node(number) for number in range(size)]
        free = self.nodes[::-1]

        def take(count):
            return [free.pop() for _ in range(count)]

        self.large = job("large", take(size // 8), has_client=True)
        self.probes = [job(f"probe-{n}", take(2), has_client=True) for n in range(PROBES)]
        self.latecomer = job("latecomer", take(2), has_client=True)  # registers after a restart
        self.spare = take(max(size // 100, 2))
        count = size * 10 // 16 - 2 - PROBES
        pairs = len(free) - count
        self.small = [job(f"job-{n}", take(2 if n < pairs else 1)) for n in range(count)]

    @property
    def jobs(self):
        return [self.large, self.latecomer, *self.probes, *self.small]
