from collections.abc import Iterator, Sequence

from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.core.model.policy import Success
from clusterd.kubeclient.objects import Resource
from clusterd.workloads.kinds._base import Invalid, JobObject
from clusterd.workloads.kinds._kubeflow import KubeflowJob, KubeflowSpec
from clusterd.workloads.roles import Role

LEADERS = {"pytorch": "Master", "mindspore": "Scheduler", "tensorflow": "Chief"}
MAIN_CONTAINER = "ascend"


class _Spec(KubeflowSpec):
    success_policy: str | None = None


class AscendJob(KubeflowJob):
    resource = Resource("AscendJob", "/apis/mindxdl.gitee.com/v1", "ascendjobs")
    from_mindcluster = True
    strategy_turns_on = True

    spec: _Spec = field(default_factory=_Spec)

    def takes_rank(self, role: Role, job_has_chips: bool) -> bool:
        return bool(role.chips) or not (job_has_chips or role.name == "Scheduler")

    def success(self) -> Success:
        return Success.ALL_PODS if self.spec.success_policy else Success.ANY_POD

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        return Controller()

    def validation_errors(self) -> Iterator[Invalid]:
        framework, roles = self.metadata.labels.get("framework", "").lower(), self.declared_roles()
        if (leader := LEADERS.get(framework)) is None:
            return
        for role in roles:
            if role.name not in (leader, "Worker"):
                cause = f"A {framework} job has no role {role.name[:60]!r}"
                yield Invalid(role.spec, "", cause, f"Use {leader} and Worker")
            elif role.name == leader and role.replicas != 1:
                cause = f"The leader, {leader}, has {role.replicas} replicas"
                yield Invalid(role.spec, "replicas", cause, "Give it 1, and make the rest Workers")
        needs_leader = framework != "mindspore" or sum(r.replicas * r.chips for r in roles) > 1
        if needs_leader and all(role.name != leader for role in roles):
            cause = f"This {framework} job has no leader, so the operator fails it"
            fix = f"Add the role {leader}, with one replica"
            yield Invalid(self.spec, "replicaSpecs", cause, fix)
