"""kubernetes-sigs/kueue, as a batch Job meets it: it runs exactly while it is admitted."""

from tests.support.control_loops import JOB, Loop, labels_of, name_of, space_of, uid_of
from tests.support.operators.children import prefixed

PREFIX = "kueue.x-k8s.io/"
QUEUE = PREFIX + "queue-name"


class Kueue(Loop):
    kind = JOB

    def __init__(self, cluster):
        super().__init__(cluster)
        self._without_quota = set()

    def set_quota(self, space, has_quota):
        """Taking it away preempts the namespace's jobs."""
        (self._without_quota.discard if has_quota else self._without_quota.add)(space)
        self.wake(space)

    def reconcile(self, job):
        if QUEUE not in labels_of(job):
            return
        is_admitted = space_of(job) not in self._without_quota and self.has_waited(job, "queue", 1)
        if not job["spec"]["suspend"]:
            if not is_admitted:
                self.cache.patch(job, {"spec": {"suspend": True}})
        elif not is_admitted:
            if "startTime" in job["status"]:
                self.cache.patch(job, {"status": {"startTime": None}}, "/status")
        elif not job["status"].get("active"):
            queues = {"local-queue-name": labels_of(job)[QUEUE], "cluster-queue-name": "shared"}
            metadata = {
                "labels": prefixed(PREFIX, {"podset": "main", **queues}),
                "annotations": {PREFIX + "workload": f"job-{name_of(job)}-{uid_of(job)[:5]}"},
            }
            self.cache.patch(job, {"spec": {"suspend": False, "template": {"metadata": metadata}}})
