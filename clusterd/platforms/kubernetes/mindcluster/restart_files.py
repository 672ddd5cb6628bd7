"""Updates `reset-config-<job>`, which the scheduler and the device plugin write too."""

import time
from functools import partial

from clusterd.core.model.effects import RestartFile
from clusterd.kubeclient.api import CONFIG_MAPS, NotFoundError
from clusterd.kubeclient.queue import Done, Priority, RefusedError
from clusterd.mindcluster import gojson
from clusterd.mindcluster.reset_file import ResetFile, faulty_ranks
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap

# `<job id>/<n>`: RetryTime already counts n of our restarts. It makes a repeated write harmless.
_COUNTED = "clusterd/restarts"


class RestartFiles:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._counted: dict[str, int] = {}  # in case another writer strips the annotation

    def forget(self, job: str) -> None:
        self._counted.pop(job, None)

    def write(self, wanted: RestartFile, done: Done) -> None:
        path = CONFIG_MAPS.path(wanted.job.namespace, f"reset-config-{wanted.job.name}")
        may_be_a_restart = wanted.restarts > 0 and not wanted.ranks and not wanted.flushing
        self._counted.setdefault(wanted.job.id, wanted.restarts - may_be_a_restart)
        update = partial(self._update, path, wanted)
        self._cluster.writer.submit(f"{path}#{wanted.job.id}", update, Priority.RECOVERY, done)

    async def _update(self, path: str, wanted: RestartFile) -> None:
        api, job = self._cluster.api, wanted.job.id
        try:
            found = await api.get(path, ConfigMap)
        except NotFoundError:
            # Only a job with MindCluster's agents has the file.
            if wanted.after_rescheduling:
                return
            raise
        present = _read(found)
        mark = found.metadata.annotations.get(_COUNTED, "")
        marked_job, _, count = mark.partition("/")
        marked = marked_job == job and count.isdecimal() and len(count) < 10
        counted = int(count) if marked else self._counted.get(job, wanted.restarts)
        file = ResetFile(
            rank_list=faulty_ranks(wanted.ranks),
            update_time=present.update_time,
            retry_time=present.retry_time + (wanted.restarts > counted),
            fault_flushing=wanted.flushing,
            graceful_exit=int(wanted.save_and_exit),
            restart_fault_process=wanted.in_place,
        )
        new_mark = f"{job}/{wanted.restarts}"
        if wanted.ranks or mark != new_mark or not _data(file).items() <= found.data.items():
            file.update_time = int(time.time())
            metadata = {
                "resourceVersion": found.metadata.resource_version,
                "annotations": {_COUNTED: new_mark},
            }
            kind = {"restartType": "podReschedule"} if wanted.after_rescheduling else {}
            await api.request("PATCH", path, {"metadata": metadata, "data": _data(file) | kind})
        if job in self._counted:
            self._counted[job] = wanted.restarts


def _read(found: ConfigMap) -> ResetFile:
    subject = f"ConfigMap {found.metadata.key}"
    if "reset.json" not in found.data:
        raise RefusedError(f"{subject} has no key reset.json")
    try:
        present = gojson.decode(found.data["reset.json"].strip() or "{}", ResetFile)
    except gojson.FormatError as error:
        raise RefusedError(f"{subject} has an unreadable reset.json: {error}") from None
    if present.in_hot_reset:
        raise RefusedError(f"the device plugin is resetting a chip, and holds {subject}")
    return present


def _data(file: ResetFile) -> dict[str, str]:
    text = gojson.encode(file)
    return {"reset.json": text, "checkCode": gojson.digest(text)}
