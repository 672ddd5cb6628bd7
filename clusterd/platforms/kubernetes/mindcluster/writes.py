"""Carries out the writes that MindCluster's components read: labels, annotations and files."""

from functools import partial

from clusterd.core.model import effects
from clusterd.core.model.policy import Strategy
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.messages import SwitchStep
from clusterd.kubeclient.api import NODES, PODS
from clusterd.kubeclient.queue import Done
from clusterd.kubeclient.writer import Data
from clusterd.mindcluster import annotations
from clusterd.platforms.kubernetes.cluster import POD_GROUPS, Cluster
from clusterd.platforms.kubernetes.mindcluster.memory_release import write_release
from clusterd.platforms.kubernetes.mindcluster.restart_files import RestartFiles

_SWITCH = "process-recover-enable"
_BLAME = "fault-type"
_HOT_SWITCH_MARKS: dict[SwitchStep, Data] = {
    SwitchStep.CREATE_BACKUP: {"inHotSwitchFlow": "true", "needOperatorOpe": "create"},
    SwitchStep.EVICT: {"needVolcanoOpe": "delete"},
    SwitchStep.ADOPT: {"inHotSwitchFlow": None},
    SwitchStep.KEEP: dict.fromkeys(("inHotSwitchFlow", "backupNewPodName", "needOperatorOpe")),
    SwitchStep.DISCARD: {"needOperatorOpe": "delete"},
}


class Writes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._restart_files = RestartFiles(cluster)
        self._paused: set[str] = set()  # jobs whose cached label may be behind our own write

    def on_effect(self, effect: effects.Effect) -> None:
        if isinstance(effect, effects.JobForgotten):
            self._restart_files.forget(effect.job)
            self._paused.discard(effect.job)

    def carry_out(self, write: effects.Write, done: Done) -> None:
        mark = partial(self._cluster.writer.mark, done=done)
        mark_group = partial(mark, POD_GROUPS, write.job.namespace, write.job.group)
        match write:
            case messages.RecoverySwitch() | messages.RecoveryResult() if not write.job.group:
                done("")
            case messages.ConfirmFaults() if not write.job.group:
                done("the job has no PodGroup on which to put the faults before its platform")
            case effects.RestartFile():
                self._restart_files.write(write, done)
            case messages.ReleaseMemory():
                write_release(self._cluster, write, done)
            case messages.RecoverySwitch() | messages.SwitchPod() if self._is_done(write):
                done("")
            case messages.RecoverySwitch(paused=paused):
                if paused:
                    self._paused.add(write.job.id)
                mark_group(labels={_SWITCH: "pause" if paused else "on"})
            case messages.RecoveryResult():
                mark_group(annotations={"ProcessRecoverStatus": _result(write)})
            case messages.ConfirmFaults(ranks=ranks):
                text = annotations.write_rank_faults(ranks)
                mark_group(annotations={annotations.CONFIRM_FAULT: text})
            case effects.BlamePod(pod=pod, blame=blame):
                mark(PODS, pod.namespace, pod.name, uid=pod.uid, labels={_BLAME: blame.value})
            case messages.SwitchPod(pod=pod, step=step):
                labels = (
                    {_BLAME: effects.Blame.SUB_HEALTH.value} if step is SwitchStep.EVICT else {}
                )
                notes = _HOT_SWITCH_MARKS[step]
                mark(PODS, pod.namespace, pod.name, uid=pod.uid, labels=labels, annotations=notes)
            case messages.MarkNodeFaulty(node=node):
                mark(NODES, "", node, annotations={"NodeHealthyStatus": "UnHealthy"})
            case _:
                done("on Kubernetes this is left to the scheduler and the job's controller")

    def _is_done(self, write: messages.RecoverySwitch | messages.SwitchPod) -> bool:
        if isinstance(write, messages.RecoverySwitch):
            group = self._cluster.group_of(write.job.id)
            is_on = group is not None and group.metadata.labels.get(_SWITCH) == "on"
            return is_on and not write.paused and write.job.id not in self._paused
        # Asked again, the operator would make a second backup pod.
        pod = self._cluster.pods_of(write.job.id).get(write.pod.uid)
        answered = pod is not None and "backupNewPodName" in pod.metadata.annotations
        return write.step is SwitchStep.CREATE_BACKUP and answered


def _result(write: messages.RecoveryResult) -> str:
    if write.strategy is Strategy.EXIT:
        return "exit-completed"
    return f"{write.strategy}-{'success' if write.succeeded else 'failed'}"
