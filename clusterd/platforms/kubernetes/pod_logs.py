"""Reads the end of a failed container's log as soon as the watch shows it, before the pod goes."""

import logging
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from clusterd.diagnosis.live import Diagnoser, FailedPod
from clusterd.kubeclient.api import PODS, ApiError
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import Pod, Termination

log = logging.getLogger(__name__)

# The byte limit cuts off the end of the log, so if it is reached, we ask for fewer lines.
_TAILS = (2000, 100, 5)
_MOST_BYTES = 2 * 1024 * 1024


class _Failure(NamedTuple):
    container: str
    end: Termination
    previous: bool  # the kubelet has moved on to the container's next run


class PodLogs:
    def __init__(self, cluster: Cluster, diagnoser: Diagnoser) -> None:
        self._cluster, self._diagnoser = cluster, diagnoser
        self._was_refused = False

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Submits each new failure. A pod that is being deleted was stopped, and is skipped."""
        if new is None or not new.job or new.metadata.deletion_timestamp:
            return
        if old is None and not self._cluster.pods.listed.is_set():
            return  # it failed before we started, perhaps long before
        known = _failures(old) if old else {}
        for key, failure in _failures(new).items():
            if key not in known:
                read = partial(self._read, new, failure)
                pod = FailedPod(new.job, new.metadata.name, new.spec.node_name, read)
                self._diagnoser.submit(pod)

    async def _read(self, pod: Pod, failure: _Failure) -> bytes:
        """Returns the log and the termination reason, as an OOM kill leaves nothing in the log."""
        text = await self._log(pod, failure) or failure.end.message.encode()
        said = [pod.status.message] if pod.status.phase == "Failed" else []
        if failure.end.reason == "OOMKilled":
            said.append(f"container {failure.container} ended as OOMKilled")
        return b"\n".join(filter(None, (text, *map(str.encode, said))))

    async def _log(self, pod: Pod, failure: _Failure) -> bytes:
        path = PODS.path(pod.metadata.namespace, pod.metadata.name) + "/log"
        query = {
            "container": failure.container,
            "previous": str(failure.previous).lower(),
            "limitBytes": str(_MOST_BYTES),
        }
        text = b""
        try:
            for lines in _TAILS if failure.container else ():
                tail = {"tailLines": str(lines)}
                text = await self._cluster.api.request("GET", path, query=query | tail)
                if len(text) < _MOST_BYTES:
                    break
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and not self._was_refused:
                self._was_refused = True
                log.info("without the right to get pods/log, only termination messages are read")
            log.debug("cannot read the log of %s: %s", pod.metadata.key, error)
        # A successor has the same name, and the kubelet reports a lost log in the log's place.
        now = self._cluster.pods.objects.get(pod.metadata.key, pod)
        lost = text.startswith(b"unable to retrieve container logs")
        return b"" if lost or now.metadata.uid != pod.metadata.uid else text


def _failures(pod: Pod) -> dict[tuple[str, int], _Failure]:
    """Returns failures by container and run. That key survives a failure's move to `lastState`."""
    found = {}
    for status in pod.status.container_statuses:
        if (end := status.last_state.terminated) and end.exit_code:
            run = status.restart_count - (status.state.waiting is None)
            found[status.name, run] = _Failure(status.name, end, previous=True)
        if (end := status.state.terminated) and end.exit_code:
            found[status.name, status.restart_count] = _Failure(status.name, end, previous=False)
    if not found and pod.status.phase == "Failed":  # evicted, or refused by its node
        found["", 0] = _Failure("", Termination(), previous=False)
    return found
