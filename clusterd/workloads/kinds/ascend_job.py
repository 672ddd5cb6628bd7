from msgspec.structs import replace

from clusterd.core.model.pods import Controller
from clusterd.core.model.policy import Policy, Success
from clusterd.kubeclient.objects import Resource
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds._base import ManifestJob
from clusterd.workloads.kinds._kubeflow import KubeflowJob
from clusterd.workloads.model import LEADERS, Restart, Role
from clusterd.workloads.templates import ConfigMaps, read_choice


class AscendJob(KubeflowJob, ManifestJob):
    resource = Resource("AscendJob", "/apis/mindxdl.gitee.com/v1", "ascendjobs")
    is_mindclusters = True
    strategy_turns_on = True
    restarts = tuple(Restart)
    default_restart = Restart.NEVER

    def habits(self) -> Controller:
        return Controller()

    @classmethod
    def roles_in(cls, spec: Field) -> list[tuple[str, Field]]:
        return list(spec["replicaSpecs"].entries.items())

    @classmethod
    def restart_in(cls, role: Field) -> Field:
        return role["restartPolicy"]

    @classmethod
    def restart_limit_in(cls, spec: Field) -> int | None:
        return spec["runPolicy"]["backoffLimit"].integer()

    @classmethod
    def gang_in(cls, spec: Field) -> Field:
        return spec["runPolicy"]["schedulingPolicy"]["minAvailable"]

    @classmethod
    def read_roles(cls, job: Field, config_maps: ConfigMaps) -> list[Role]:
        framework = read_choice(job["metadata"]["labels"]["framework"], list(LEADERS), "")
        leader = LEADERS[framework]
        roles: dict[str, Role] = {}
        for written, field in cls.roles_in(job["spec"]):
            name = written.capitalize()
            if name not in (leader, "Worker") or name in roles:
                raise field.error(f"does not fit {framework}, whose roles are {leader} and Worker")
            roles[name] = cls.read_role(name, field, config_maps)
            if name == leader and roles[name].replicas != 1:
                raise field["replicas"].error("must be 1")
        chips = sum(role.chips * role.replicas for role in roles.values())
        if leader not in roles and (framework != "mindspore" or chips > 1):
            complaint = f"has no {leader}, which a {framework} job needs"
            raise job["spec"]["replicaSpecs"].error(complaint)
        return [roles[name] for name in (leader, "Worker") if name in roles]

    @classmethod
    def with_controller(cls, policy: Policy, spec: Field) -> Policy:
        everyone = read_choice(spec["successPolicy"], ["AllWorkers", ""], "")
        return replace(policy, success=Success.ALL_PODS if everyone else Success.ANY_POD)
